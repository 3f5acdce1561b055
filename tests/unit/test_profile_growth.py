import math
import random

import pytest

from diagnose.profiling.growth import steady_growth
from diagnose.records.sizes import GIB, MIB

STEPS = 400


def trend_of(shape, steps=STEPS, noise=3):
    """`shape` gives the MiB that are held at each step, on top of 1 GiB."""
    draw = random.Random(0)
    points = [(step, GIB + round((shape(step) + draw.gauss(0, noise)) * MIB)) for step in range(1, steps + 1)]
    return steady_growth(points, least_rise=64 * MIB)


HEALTHY = {
    "flat": lambda step: 0,
    "warm-up": lambda step: 2000 * (1 - math.exp(-step / 40)),
    "slow warm-up": lambda step: 2000 * (1 - math.exp(-step / 160)),
    "a heap that settles": lambda step: 300 * math.log(step),
    "a buffer that fills early": lambda step: 5 * min(step, 150),
    "a buffer that fills late": lambda step: 5 * min(step, 350),
    "short teeth": lambda step: 50 * (step % 20),
    "long teeth": lambda step: 5 * (step % 140),
    "a last tooth that is nearly half the run": lambda step: 5 * (step % 201),
    "a one-off step": lambda step: 2000 * (step > 250),
    "two one-off steps": lambda step: 500 * (step > 150) + 500 * (step > 300),
    "a jump at the very end": lambda step: 2000 * (step > 398),
    "creep too small to matter": lambda step: step / 10,
    "shrinking": lambda step: -step,
}
LEAKS = {
    "each step": lambda step: 2 * step,
    "after a warm-up": lambda step: 2 * step + 3000 * (1 - math.exp(-step / 10)),
    "under a sawtooth": lambda step: 2 * step + 10 * (step % 20),
    "each evaluation": lambda step: 80 * (step // 40),
    "beside a one-off step": lambda step: 2 * step + 3000 * (step > 200),
    "from half-way": lambda step: 2 * max(step - 200, 0),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_shape_is_not_growth(name):
    assert trend_of(HEALTHY[name]) is None


@pytest.mark.parametrize("name", LEAKS)
def test_a_leak_is_found_with_its_rate(name):
    assert trend_of(LEAKS[name]).bytes_per_step == pytest.approx(2 * MIB, rel=0.1)


def test_loud_noise_is_not_growth_wherever_the_run_ends():
    assert not [steps for steps in range(1, STEPS) if trend_of(HEALTHY["flat"], steps, noise=300)]


def test_a_fast_leak_shows_in_thirty_steps_and_no_fewer():
    assert trend_of(lambda step: 100 * step, steps=30)
    assert not trend_of(lambda step: 100 * step, steps=29)
