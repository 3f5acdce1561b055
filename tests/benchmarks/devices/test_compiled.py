"""The imitation of `torch.compile` against Inductor's own code for the CPU."""

import shutil

import pytest

from diagnose.memory.device.choice import choose_target

from .measure import measure
from .specs import COMPILED
from .test_accuracy import errors, forecasts_of


@pytest.mark.skipif(shutil.which("g++") is None, reason="Inductor needs a C++ compiler")
def test_a_compiled_model_against_the_cpu_allocator(rehearser, benchmark):
    if choose_target(None, None, None):
        pytest.skip("the reference jobs would run on this machine's accelerator")
    measured = measure(COMPILED)
    forecasts = forecasts_of(benchmark, rehearser, COMPILED, choose_target("cpu", None, None))
    pairs = {name: (each.highest.allocated, measured[name]["allocated"]) for name, each in forecasts.items()}

    assert errors(benchmark, pairs, "allocated when compiled, on the CPU")[1] <= 0.25
    assert all(predicted >= real for predicted, real in pairs.values())  # Inductor fuses more than we count on.
