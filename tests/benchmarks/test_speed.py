"""Our speed as a ratio to importing Trainer, both measured in this run, each in a cold process."""

import json
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support.files import write_models
from support.jobs import FAULTS

SHARED_CASES = Path(__file__).parents[3] / "shared/cases"


def seconds(words, cwd=None, status=0):
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *words], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return time.perf_counter() - start


def import_trainer():
    return seconds(["-c", "from transformers import Trainer"])


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    """The labels and eval cases beside the checkout, which use Hub tokenizers, or else the tests' own faults."""
    found = []
    for path in sorted([*SHARED_CASES.glob("labels-*/case.json"), *SHARED_CASES.glob("eval-*/case.json")]):
        case = json.loads(path.read_text())
        if not case.get("requires"):
            folder = shutil.copytree(path.parent, tmp_path_factory.mktemp("case") / "job")
            found.append((folder, case["input"], case["args"]))
    for fault in [] if found else FAULTS[::4]:
        folder = tmp_path_factory.mktemp("case")
        write_models(folder)
        (folder / "train.py").write_text(fault.script)
        found.append((folder, "train.py", []))
    return found


def measure(benchmark, cases, options, status):
    ours, baseline, pending = [], [], iter(cases)

    def prepare():
        if len(ours) % 4 == 0:  # Interleaved, so that both feel the same load.
            baseline.append(import_trainer())
        return next(pending), {}

    def check(folder, name, arguments):
        ours.append(seconds(["-m", "diagnose", "check", name, *options, "--", *arguments], folder, status))

    benchmark.pedantic(check, setup=prepare, rounds=len(cases))
    median, importing = statistics.median(ours), statistics.median(baseline)
    benchmark.extra_info.update(import_seconds=importing, ratio=median / importing)
    print(f"\n{len(cases)} cases: {median:.2f} s / {importing:.2f} s for the import = {median / importing:.2f}")
    return median / importing


def test_a_check_with_its_verified_fix(benchmark, cases):
    assert measure(benchmark, cases, [], status=1) <= 2.5


def test_the_static_pass(benchmark, cases):
    # Ignoring happens after the rules have run, and gives every case the same exit status.
    assert measure(benchmark, cases, ["--static", "--ignore", "setup"], status=0) <= 0.15
