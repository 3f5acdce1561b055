"""Reports of the largest jobs stay small, and keep the true peak."""

from diagnose.engine.check import Checker, Options
from diagnose.engine.registry import render
from diagnose.jobs.job import load_job
from diagnose.memory.device.choice import presets
from diagnose.records.sizes import GIB, format_size
from support.results import profiled

from .devices.test_scale import LLAMA_70B, write_job


def assert_small(benchmark, result, peak):
    page = benchmark(render, "html", [result])
    size = benchmark.extra_info["bytes"] = len(page.encode())
    print(f"\n{size / 1000:,.0f} kB, with a peak of {format_size(peak)}")
    assert size < 2_000_000
    assert f"<span>peak {format_size(peak)}</span>" in page


def test_a_70b_model(benchmark, probes, rehearser, tmp_path):
    write_job(tmp_path, LLAMA_70B)
    result = Checker(probes, rehearser, Options(target=presets()["h100"])).check(load_job("train.py", cwd=tmp_path))

    peak = result.memory.device.peak_allocated_bytes
    assert max(map(sum, zip(*result.pictures.step.categories.values(), strict=True))) == peak > 500 * GIB
    assert_small(benchmark, result, peak)


def test_a_profile_of_100_000_steps(benchmark):
    result = profiled(100_000, spike_at=61_803)

    assert max(each.bytes for each in result.profile.series[0].readings) == 7 * GIB
    assert_small(benchmark, result, 7 * GIB)
