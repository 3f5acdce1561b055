"""Fits the constants of the time estimate on some models' published runs, and holds it to the runs of the others.

Traces are kept in pytest's cache. After a change to what a trace records, run this with --cache-clear.
"""

import statistics
from dataclasses import asdict, astuple
from importlib.metadata import version

import numpy as np
import pytest

from diagnose.memory.timing.estimate import estimate_time
from diagnose.memory.timing.kernels import FITTED, Efficiency

from . import timed_runs

pytestmark = pytest.mark.skipif(not timed_runs.RUNS.exists(), reason="the shared data is absent")

FITTING_MODELS = ("tinyllama", "smollm2", "mistral")
# Where the fit starts, and towards which it is drawn where the runs say little.
EXPECTED = Efficiency(
    product=0.8,
    power_limited=0.45,
    flash=0.65,
    efficient=0.4,
    bandwidth=0.7,
    unpacking=0.4,
    launch_seconds=30e-6,
)
PULL = 0.2  # A constant that is off by half counts like one run that is off by a tenth.


def is_for_fitting(row):
    return any(model in row["name"] for model in FITTING_MODELS)


def is_in_the_fit(row):
    """On the A100, a larger batch of the same job adds nothing, and one sharded job of each kind is enough."""
    is_repeat = row["batch"] * row["gpus"] > 4 or (row["gpus"] > 1 and row["quantization"])
    return is_for_fitting(row) and (row["gpu"] == "Tesla T4" or not is_repeat)


def needs_version_4(row):
    """From transformers 5 on, fused experts are not quantized, and the job is another."""
    return "mixtral" in row["name"] and row["quantization"] and not version("transformers").startswith("4.")


def fit(runs):
    """Least squares on the logarithms, by Gauss and Newton."""
    expected = np.log(astuple(EXPECTED))

    def misses(logs):
        reached = Efficiency(*np.exp(logs).tolist())
        ratios = [estimate_time(trace, reached=reached).step_seconds / row["step_seconds"] for row, trace in runs]
        return np.concatenate([np.log(ratios), PULL * (logs - expected)])

    logs, nudges = expected, 0.05 * np.eye(len(expected))
    for _ in range(12):
        slopes = np.column_stack([(misses(logs + each) - misses(logs - each)) / 0.1 for each in nudges])
        logs = logs - 0.5 * np.linalg.lstsq(slopes, misses(logs), rcond=None)[0]
    return Efficiency(*np.exp(logs).tolist())


def report(title, runs):
    """Returns the mean error, and the share of runs that lie inside the range."""
    print(f"\n{title}")
    errors, inside = [], 0
    for row, trace in runs:
        time = estimate_time(trace)
        errors.append(time.step_seconds / row["step_seconds"] - 1)
        inside += (is_inside := time.step_range_seconds[0] <= row["step_seconds"] <= time.step_range_seconds[1])
        print(f"  {row['name']:66} {row['step_seconds']:6.2f} s {errors[-1]:+7.1%}{' outside' * (not is_inside)}")
    mean = statistics.mean(map(abs, errors))
    print(f"  mean {mean:.1%}, largest {max(map(abs, errors)):.1%}, {inside} of {len(runs)} inside the range")
    return mean, inside / len(runs)


@pytest.fixture
def runs(rehearser, request):
    cache = request.config.cache.mkdir("timed_runs")

    def traced(is_wanted):
        return [(row, timed_runs.trace_of(rehearser, row, cache)) for row in timed_runs.timed_rows() if is_wanted(row)]

    return traced


def test_the_constants_are_those_of_the_fit(benchmark, runs):
    fitting = runs(is_in_the_fit)

    found = benchmark.pedantic(lambda: fit(fitting))

    print(found)
    report("The runs of the fit", fitting)
    assert asdict(found) == pytest.approx(asdict(FITTED), rel=0.05)


@pytest.mark.parametrize("gpu", ["Tesla T4", "A100 80GB", "RTX 4080 16GB"])
def test_other_models_are_within_15_percent(gpu, benchmark, runs):
    others = runs(lambda row: row["gpu"] == gpu and not is_for_fitting(row) and not needs_version_4(row))

    mean, inside = benchmark.pedantic(lambda: report(f"Other models on {gpu}", others))

    assert mean <= 0.15 and inside >= 0.9
