"""The curve that a copy of a scheduler gives, against stepping the real one."""

import pytest
import torch
from torch.optim import lr_scheduler as schedulers

from diagnose.probes.optimization.rates import idle_share, warmup_share
from diagnose.records.optimization import Rates
from diagnose.rehearsal.recorders.optimization import curves

STEPS = 40
MAKERS = {
    "step": lambda o: schedulers.StepLR(o, 7),
    "cosine": lambda o: schedulers.CosineAnnealingLR(o, 30),
    "restarts": lambda o: schedulers.CosineAnnealingWarmRestarts(o, 6, 2),
    "one cycle": lambda o: schedulers.OneCycleLR(o, 0.1, STEPS + 1),
    "cyclic": lambda o: schedulers.CyclicLR(o, 0.01, 0.1, 5),
    "multiplied": lambda o: schedulers.MultiplicativeLR(o, lambda _: 0.9),
    "chained": lambda o: schedulers.ChainedScheduler([schedulers.ConstantLR(o), schedulers.ExponentialLR(o, 0.9)]),
    "in turn": lambda o: schedulers.SequentialLR(o, [schedulers.LinearLR(o), schedulers.CosineAnnealingLR(o, 35)], [5]),
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_a_copy_foretells_the_rates_and_leaves_the_scheduler_alone(make):
    optimizer = torch.optim.SGD([torch.nn.Parameter(torch.ones(1))], 0.1, momentum=0.9)
    scheduler = make(optimizer)

    foretold = curves.rates_after(curves.detached(scheduler), list(range(STEPS)))

    real = []
    for _ in range(STEPS):
        real.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
    assert foretold == pytest.approx(real)


@pytest.mark.parametrize(
    ("values", "warmup", "idle"),
    [
        ([0, 0.5, 1, 0.5, 0.1], 0.4, 0),
        ([0, 0.1, 0.2, 0.3, 0.4], 1, 0),
        ([1, 0.5, 0, 0, 0], 0, 0.6),
        ([0, 0, 0, 0, 0], 0, 1),
        ([1, 10, 100, 1000, 10000], 0, 0),  # A search for a good rate.
    ],
)
def test_the_shares_of_a_run_that_warm_up_and_idle(values, warmup, idle):
    rates = Rates(5, list(range(5)), values, nominal=1)

    assert (warmup_share(rates), idle_share(rates)) == (warmup, idle)
