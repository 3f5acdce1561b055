"""Predicted memory against real allocators, and against published measurements."""

import statistics
import subprocess
import sys
from dataclasses import replace

import pytest

from diagnose.devices.choice import choose_target, presets
from diagnose.sizes import MIB

from . import published
from .measure import measure
from .predict import predict
from .specs import ACCELERATED, ON_A_CPU

needs_published = pytest.mark.skipif(not published.MEASUREMENTS.exists(), reason="the shared data is absent")


def errors(pairs, title):
    """Prints each job's error. Returns the mean and the largest, without their signs."""
    print(f"\n{title}")
    for name, (predicted, measured) in pairs.items():
        print(f"  {name:42} {measured / MIB:8,.0f} MiB {predicted / measured - 1:+7.2%}")
    sizes = [abs(predicted / measured - 1) for predicted, measured in pairs.values()]
    print(f"  mean {statistics.mean(sizes):.2%}, largest {max(sizes):.2%}")
    return statistics.mean(sizes), max(sizes)


def test_tensor_bytes_against_the_cpu_allocator(rehearser):
    if choose_target(None, None, None):
        pytest.skip("the reference jobs would run on this machine's accelerator")
    measured, cpu = measure(ON_A_CPU), choose_target("cpu", None, None)
    pairs = {
        name: (predict(rehearser, spec, cpu).highest.allocated, measured[name]["allocated"])
        for name, spec in ON_A_CPU.items()
    }

    assert errors(pairs, "allocated, on the CPU")[1] <= 0.01


def test_against_this_machines_accelerator(rehearser):
    target = choose_target(None, None, None)
    if target is None:
        pytest.skip("this machine has no CUDA or MPS device")
    has_bitsandbytes = subprocess.run([sys.executable, "-c", "import bitsandbytes"]).returncode == 0
    specs = {name: spec for name, spec in ACCELERATED.items() if has_bitsandbytes or "bit" not in str(spec)}
    forecasts = {name: predict(rehearser, spec, target) for name, spec in specs.items()}
    fitting = {name: specs[name] for name, each in forecasts.items() if each.reserved < 0.7 * each.limits.room}
    measured = measure(fitting)
    assert not {name: each for name, each in measured.items() if "error" in each}

    allocated = errors({n: (forecasts[n].highest.allocated, measured[n]["allocated"]) for n in fitting}, "allocated")
    errors({name: (forecasts[name].reserved, measured[name]["reserved"]) for name in fitting}, "reserved")

    assert allocated[0] <= 0.05


@needs_published
@pytest.mark.parametrize(("clears_gradients_first", "mean_limit"), [(True, 0.045), (False, 0.055)])
def test_reserved_bytes_against_xmem(rehearser, clears_gradients_first, mean_limit):
    """The rows do not record where their loop called `zero_grad`, so both places are tried."""
    target = replace(presets()["rtx3060"], torch_version=(2, 6))
    specs = {name: (published.spec_of(row), row["bytes"]) for name, row in published.rows("xmem").items()}
    placement = {"clears_gradients_first": clears_gradients_first}
    pairs = {
        name: (predict(rehearser, spec | placement, target).reserved, size) for name, (spec, size) in specs.items()
    }

    mean, largest = errors(pairs, f"reserved, on an RTX 3060, {placement}")

    assert mean <= mean_limit and largest <= 0.12


@needs_published
def test_reserved_bytes_against_the_transformers_guide(rehearser):
    pairs = {
        name: (
            predict(rehearser, published.spec_of(row), presets()["v100"]).reserved,
            row["bytes"] - row["context_bytes"],
        )
        for name, row in published.rows("hf-").items()
    }

    assert errors(pairs, "reserved, on a V100")[1] <= 0.26


@needs_published
def test_allocated_bytes_against_liger(rehearser):
    target = presets()["a100-80"]
    pairs = {
        name: (predict(rehearser, published.spec_of(row), target, published.OPERATOR).highest.allocated, row["bytes"])
        for name, row in published.rows("liger").items()
    }

    assert errors(pairs, "allocated, on an A100")[1] <= 0.001
