"""Predicted memory against real allocators, and against published measurements."""

import statistics
import subprocess
import sys
from dataclasses import replace
from importlib.metadata import version

import pytest

from diagnose.memory.device.choice import choose_target, presets
from diagnose.records.sizes import MIB

from . import published
from .measure import measure
from .predict import predict
from .specs import ACCELERATED, ON_A_CPU

needs_published = pytest.mark.skipif(not published.MEASUREMENTS.exists(), reason="the shared data is absent")


def errors(benchmark, pairs, title):
    """Prints and stores each job's error. Returns the mean and the largest, without their signs."""
    benchmark.extra_info[title] = {name: predicted / measured - 1 for name, (predicted, measured) in pairs.items()}
    print(f"\n{title}")
    for name, (predicted, measured) in pairs.items():
        print(f"  {name:42} {measured / MIB:8,.0f} MiB {predicted / measured - 1:+7.2%}")
    sizes = [abs(predicted / measured - 1) for predicted, measured in pairs.values()]
    print(f"  mean {statistics.mean(sizes):.2%}, largest {max(sizes):.2%}")
    return statistics.mean(sizes), max(sizes)


def forecasts_of(benchmark, rehearser, specs, *options):
    return benchmark.pedantic(lambda: {name: predict(rehearser, spec, *options) for name, spec in specs.items()})


def test_tensor_bytes_against_the_cpu_allocator(rehearser, benchmark):
    if choose_target(None, None, None):
        pytest.skip("the reference jobs would run on this machine's accelerator")
    measured, cpu = measure(ON_A_CPU), choose_target("cpu", None, None)
    forecasts = forecasts_of(benchmark, rehearser, ON_A_CPU, cpu)
    pairs = {name: (each.highest.allocated, measured[name]["allocated"]) for name, each in forecasts.items()}

    assert errors(benchmark, pairs, "allocated, on the CPU")[1] <= 0.01


def test_against_this_machines_accelerator(rehearser, benchmark):
    target = choose_target(None, None, None)
    if target is None:
        pytest.skip("this machine has no CUDA or MPS device")
    has_bitsandbytes = subprocess.run([sys.executable, "-c", "import bitsandbytes"]).returncode == 0
    specs = {name: spec for name, spec in ACCELERATED.items() if has_bitsandbytes or "bit" not in str(spec)}
    forecasts = forecasts_of(benchmark, rehearser, specs, target)
    fitting = {name: specs[name] for name, each in forecasts.items() if each.reserved < 0.7 * each.limits.room}
    measured = measure(fitting)
    assert not {name: each for name, each in measured.items() if "error" in each}

    allocated = errors(
        benchmark, {n: (forecasts[n].highest.allocated, measured[n]["allocated"]) for n in fitting}, "allocated"
    )
    errors(benchmark, {name: (forecasts[name].reserved, measured[name]["reserved"]) for name in fitting}, "reserved")

    assert allocated[0] <= 0.05


@needs_published
def test_reserved_bytes_against_xmem(rehearser, benchmark):
    """The rows record neither their version of transformers nor where their loop called `zero_grad`."""
    target, rows = replace(presets()["rtx3060"], torch_version=(2, 6)), published.rows("xmem")
    outcomes, places = {}, ("after the forward pass", "before the forward pass")
    specs = {
        (name, place): published.spec_of(row) | {"clears_gradients_first": "before" in place}
        for name, row in rows.items()
        for place in places
    }
    forecasts = forecasts_of(benchmark, rehearser, specs, target)
    for place in places:
        pairs = {name: (forecasts[name, place].reserved, row["bytes"]) for name, row in rows.items()}
        outcomes[place] = errors(benchmark, pairs, f"reserved, on an RTX 3060, with `zero_grad` {place}")

    mean, largest = outcomes["before the forward pass"]

    # Today's models allocate a little less than those that were measured.
    assert mean <= (0.04 if version("transformers").startswith("4.") else 0.045)
    assert largest <= 0.12


@needs_published
def test_reserved_bytes_against_the_transformers_guide(rehearser, benchmark):
    rows = published.rows("hf-")
    specs = {name: published.spec_of(row) for name, row in rows.items()}
    forecasts = forecasts_of(benchmark, rehearser, specs, presets()["v100"])
    pairs = {name: (forecasts[name].reserved, row["bytes"] - row["context_bytes"]) for name, row in rows.items()}

    assert errors(benchmark, pairs, "reserved, on a V100")[1] <= 0.26


@needs_published
def test_allocated_bytes_against_liger(rehearser, benchmark):
    rows = published.rows("liger")
    specs = {name: published.spec_of(row) for name, row in rows.items()}
    forecasts = forecasts_of(benchmark, rehearser, specs, presets()["a100-80"], published.OPERATOR)
    pairs = {name: (forecasts[name].highest.allocated, row["bytes"]) for name, row in rows.items()}

    assert errors(benchmark, pairs, "allocated, on an A100")[1] <= 0.001
