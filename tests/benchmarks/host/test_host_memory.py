"""Predicted RAM against real runs on far more data, and what a check costs as the data grows."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import pytest

from diagnose.engine.check import Checker, Options
from diagnose.engine.selection import Selection
from diagnose.records.sizes import GIB, MIB
from support.files import write_models
from support.host_jobs import write_corpus

from ..timing import SHARED_CASES, estimate_memory, hold, seconds
from ..watching import peak_until_it_ends
from .pipelines import PIPELINES, write_data


def watch(words, folder):
    """The peak of the process tree's anonymous memory, the time, and the exit status."""
    environment = os.environ | {"HF_DATASETS_CACHE": str(folder / "cache")}
    start = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, *words], cwd=folder, env=environment, **quiet) as process:
        peak = peak_until_it_ends(process)
    return peak, time.perf_counter() - start, process.returncode


@pytest.fixture
def folder(tmp_path):
    write_models(tmp_path)
    yield tmp_path
    shutil.rmtree(tmp_path)  # It holds gigabytes.


@pytest.mark.parametrize("name", PIPELINES)
def test_the_predicted_peak_against_a_real_run(name, probes, rehearser, make_job, folder):
    pipeline = PIPELINES[name]
    write_data(folder / pipeline.file, pipeline.mebibytes)
    options = Options(Selection(select=["host_memory"]), ram=64 * GIB)

    predicted = Checker(probes, rehearser, options).check(make_job(pipeline.script)).memory.host
    measured, _, status = watch(["train.py"], folder)

    times = predicted.data_bytes / predicted.samples[-1].data_bytes
    error = predicted.peak_bytes / measured - 1
    low, high = (each // MIB for each in predicted.peak_range_bytes)
    print(
        f"\n{name}: {predicted.peak_bytes // MIB} MiB ({low} to {high}) against {measured // MIB}, {error:+.1%}", end=""
    )
    print(f", on {times:.0f} times the largest sample")
    assert status == 0
    assert times >= 10
    assert abs(error) <= 0.15


@pytest.mark.parametrize("name", ["words in lists", "memory-mapped map"])
def test_ten_times_the_corpus(name, folder):
    (folder / "train.py").write_text(PIPELINES[name].script)
    costs = []
    for size in (500 * MIB, 5000 * MIB):
        write_corpus(folder / "c.txt", size)
        costs.append(watch(["-m", "diagnose", "check", "train.py", "--ram", "4GiB"], folder))

    (small_peak, small_time, small_status), (peak, elapsed, status) = costs
    print(f"\n{name}: {small_time:.1f} s -> {elapsed:.1f} s, {small_peak // MIB} MiB -> {peak // MIB} MiB")
    assert small_status == status == (1 if name == "words in lists" else 0)
    assert elapsed / small_time <= 1.5
    assert peak / small_peak <= 1.1


def test_the_median_host_case(tmp_path):
    ours, theirs = [], []
    for path in sorted(SHARED_CASES.glob("host-*/case.json")):
        case, job = json.loads(path.read_text()), Path(shutil.copytree(path.parent, tmp_path / path.parent.name))
        job.chmod(0o700)
        seconds([SHARED_CASES / "make_corpus.py", case["corpus"], str(case["corpus_mb"])], job)
        theirs.append(estimate_memory())
        ours.append(seconds(["-m", "diagnose", "check", case["input"], *case["flags"]], job, status=1))
        shutil.rmtree(job)
    if not ours:
        pytest.skip("the cases are not beside the checkout")

    median, peer = statistics.median(ours), statistics.median(theirs)
    print(f"\n{len(ours)} cases: {median:.1f} s / {peer:.1f} s = {median / peer:.2f}")
    hold(median / peer, target=2, limit=3.2)
