"""Our time and error beside `accelerate estimate-memory`, on a job that is also really run on the CPU."""

import json
import os
import re
import statistics
import subprocess
import sys
import time

import pytest

from diagnose.memory.device.choice import choose_target
from diagnose.records.sizes import MIB, parse_size
from support import hub

from .measure import HERE, measure, write_job
from .specs import DISTILGPT2, job

SPEC = job(DISTILGPT2, 4, 256)
ROUNDS = 3


def timed(words, folder, environment):
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", *words], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return time.perf_counter() - start, done.stdout


def test_beside_accelerate_estimate_memory(benchmark, tmp_path, monkeypatch):
    if choose_target(None, None, None):
        pytest.skip("the reference job would run on this machine's accelerator")
    # accelerate takes only a Hub name.
    monkeypatch.setitem(hub.REPOSITORIES, "models/acme/small", {"config.json": json.dumps(SPEC["config"]).encode()})
    estimate = ["accelerate.commands.estimate", "acme/small", "--library_name", "transformers", "--dtypes", "float32"]
    check = ["diagnose", "check", str(HERE / "job.py"), "--device", "cpu", "--select", "device_memory"]
    check += ["--format", "json", "--", str(write_job(SPEC, tmp_path))]
    theirs, ours = [], []
    with hub.MockHub() as server:
        environment = os.environ | {"HF_ENDPOINT": server.url, "HF_HOME": str(tmp_path / "home"), "HF_HUB_OFFLINE": "0"}
        environment = {name: value for name, value in environment.items() if name not in ("HF_HUB_CACHE", "HF_TOKEN")}
        benchmark.pedantic(
            lambda: ours.append(timed(check, tmp_path, environment)),
            setup=lambda: theirs.append(timed(estimate, tmp_path, environment)),  # In turns, under the same load.
            rounds=ROUNDS,
        )
        server.shutdown()

    measured = measure({"job": SPEC})["job"]["allocated"]
    predicted = {
        "accelerate": parse_size(re.findall(r"[\d.]+ [KMG]i?B", theirs[0][1])[-1]),  # "Training using Adam"
        "diagnose": json.loads(ours[0][1])["memory"]["device"]["peak_allocated_bytes"],
    }
    figures = benchmark.extra_info
    for name, rounds in (("accelerate", theirs), ("diagnose", ours)):
        seconds, error = statistics.median(each for each, _ in rounds), predicted[name] / measured - 1
        figures[name] = {"seconds": seconds, "error": error}
        print(f"\n{name}: {seconds:.1f} s, {predicted[name] // MIB:,} MiB of {measured // MIB:,}, {error:+.2%}", end="")
    assert abs(figures["diagnose"]["error"]) <= 0.01
    assert figures["diagnose"]["seconds"] <= 4 * figures["accelerate"]["seconds"]
