"""Our speed as a ratio to `accelerate estimate-memory` in the same run, and how it grows with the job."""

import json
import shutil
import statistics
import subprocess
import sys
import time

import pytest

from diagnose.engine.check import Checker, Options
from diagnose.memory.device.choice import presets
from diagnose.records.errors import ExitCode
from support.files import write_models
from support.jobs import CLASSIFIER, FAULTS, LANGUAGE_MODEL, changed

from .timing import SHARED_CASES, estimate_memory, hold, seconds

CHECK = ["-m", "diagnose", "check"]


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    """The labels, eval and device cases beside the checkout, or else the tests' own faults."""
    found = []
    for path in (each for probe in ("labels", "eval", "device") for each in sorted(SHARED_CASES.glob(f"{probe}-*"))):
        case = json.loads((path / "case.json").read_text())
        if not case.get("requires"):
            folder = shutil.copytree(path, tmp_path_factory.mktemp("case") / "job", copy_function=shutil.copyfile)
            if "corpus" in case:
                seconds([SHARED_CASES / "make_corpus.py", case["corpus"], str(case["corpus_mb"])], folder)
            found.append((folder, [case["input"], *case.get("flags", []), "--", *case["args"]]))
    for fault in [] if found else FAULTS[::4]:
        folder = tmp_path_factory.mktemp("case")
        write_models(folder)
        (folder / "train.py").write_text(fault.script)
        found.append((folder, ["train.py"]))
    return found


def beside_the_peer(benchmark, timed, cases, peer_every):
    ours, theirs, pending = [], [], iter(cases)

    def prepare():
        if len(ours) % peer_every == 0:  # Interleaved, so that both feel the same load.
            theirs.append(estimate_memory())
        return next(pending), {}

    benchmark.pedantic(lambda *case: ours.append(timed(*case)), setup=prepare, rounds=len(cases))
    median, peer = statistics.median(ours), statistics.median(theirs)
    benchmark.extra_info.update(seconds=median, peer_seconds=peer, ratio=median / peer)
    print(f"\n{len(cases)} runs: {median:.2f} s (at most {max(ours):.2f}) / {peer:.2f} s = {median / peer:.3f}")
    return median / peer, max(ours) / peer


def test_a_cold_check_with_its_verified_fix(benchmark, cases):
    median, slowest = beside_the_peer(benchmark, lambda folder, words: seconds([*CHECK, *words], folder, 1), cases, 6)

    assert median <= 1.3
    hold(slowest, target=4, limit=7.5)


def test_the_answer_to_a_save(benchmark, cases):
    def save(folder, words):
        command = [sys.executable, *CHECK, "--watch", "--format", "json", *words]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as watch:
            watch.stdout.readline()
            start = time.perf_counter()
            with open(folder / words[0], "a") as script:
                script.write("\n")
            answer, elapsed = watch.stdout.readline(), time.perf_counter() - start
            watch.terminate()
        assert json.loads(answer)["findings"]
        return elapsed

    hold(beside_the_peer(benchmark, save, cases[::3], 4)[0], target=0.3, limit=0.5)


def test_the_static_pass(benchmark, cases):
    def static(folder, words):  # Ignoring happens after the rules have run, and gives each case the same exit status.
        return seconds([*CHECK, "--static", "--ignore", "setup", *words], folder)

    hold(beside_the_peer(benchmark, static, cases, 10)[0], target=0.1, limit=0.12)


def test_help(benchmark):
    assert beside_the_peer(benchmark, lambda: seconds(["-m", "diagnose", "--help"]), [()] * 10, 5)[0] <= 0.05


def test_ten_inputs_in_one_call(tmp_path):
    write_models(tmp_path)
    names = [f"job{number}.py" for number in range(10)]
    for name, fault in zip(names, FAULTS[:: len(FAULTS) // 10], strict=False):
        (tmp_path / name).write_text(fault.script)

    together = seconds([*CHECK, *names], tmp_path, status=1)
    apart = sum(seconds([*CHECK, name], tmp_path, status=1) for name in names)

    print(f"\nten inputs: {together:.1f} s / {apart:.1f} s = {together / apart:.2f}")
    assert together / apart <= 0.5


GROWING = {
    "layers": lambda n: changed(LANGUAGE_MODEL, '"decoder")\n\n', f'"decoder", num_hidden_layers={12 * n})\n\n'),
    "rows": lambda n: changed(CLASSIFIER, "range(64)", f"range({20_000 * n})"),
    "lines": lambda n: (
        "".join(
            f"def step{k}(x):\n    for _ in range(2):\n        x += 1\n    return x\nn = step{k}(0)\n"
            for k in range(140 * n)
        )
        + CLASSIFIER
    ),
}


@pytest.mark.parametrize("what", GROWING)
def test_ten_times_the_job(what, probes, rehearser, make_job, tmp_path):
    """With a warm server, since the imports would hide the growth."""
    write_models(tmp_path)

    def timed(times):
        start = time.perf_counter()
        result = Checker(probes, rehearser, Options(target=presets()["a100"])).check(make_job(GROWING[what](times)))
        assert result.exit_code is ExitCode.CLEAN, result.probes
        return time.perf_counter() - start

    _, small, large = timed(1), timed(1), timed(10)

    print(f"\nten times the {what}: {small:.1f} s -> {large:.1f} s = {large / small:.1f}")
    assert large / small <= 10
