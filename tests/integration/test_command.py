"""The installed command, in a process of its own."""

import json
import os
import resource
import signal
import subprocess
import sys

import psutil
import pytest

from diagnose.cli.reproducing import show_example
from diagnose.engine.selection import Selection
from support.browser import assert_drawn
from support.jobs import CLASSIFIER, LANGUAGE_MODEL, OWN_LOOP, changed
from support.waiting import wait_for

COMMAND = [sys.executable, "-m", "diagnose"]


def test_several_inputs_give_one_json_line_each(tmp_path):
    (tmp_path / "good.py").write_text("import sys\nassert sys.argv[1:] == ['--fix', '--', 'x']\n" + OWN_LOOP)
    (tmp_path / "bad.py").write_text(changed(CLASSIFIER, "eval_strategy", "evaluation_strategy"))

    words = ["check", "good.py", "bad.py", "--format", "json", "--", "--fix", "--", "x"]
    done = subprocess.run([*COMMAND, *words], cwd=tmp_path, capture_output=True, text=True)

    good, bad = map(json.loads, done.stdout.splitlines())
    assert (done.returncode, done.stderr) == (1, "")
    assert [probe["status"] for probe in good["probes"]] == ["passed"] * 4 + ["not_applicable"] * 3 + ["passed"] * 2
    assert (bad["schema"], bad["input"], bad["memory"]["device"], bad["memory"]["ipu"]) == (1, "bad.py", None, None)
    assert good["memory"]["host"]["basis"] == "measured"
    assert 0 < good["memory"]["host"]["peak_bytes"] < good["memory"]["host"]["limit_bytes"]
    assert {"code", "probe", "severity", "message", "file", "line", "cell", "evidence"} <= bad["findings"][0].keys()
    assert {"summary", "safe", "diff", "applied", "status", "before", "after"} <= bad["findings"][0]["fix"].keys()
    assert bad["findings"][0]["fix"]["applied"] is False


def test_the_static_pass_imports_no_training_library(tmp_path):
    (tmp_path / "train.py").write_text(changed(CLASSIFIER, "eval_strategy", "evaluation_strategy"))
    code = "import sys, diagnose.cli.app as a; s = a.run(['check', 'train.py', '--static']); print(s, *sys.modules)"

    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)

    status, *modules = done.stdout.splitlines()[-1].split()
    assert status == "1"
    assert not {"torch", "transformers", "datasets", "numpy"} & set(modules)


def test_help_imports_none_of_the_commands_work():
    code = "import sys, diagnose.cli.app as a; a.run(['--help']); print(*sys.modules)"

    modules = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()[-1].split()

    assert "diagnose.cli.check" in modules
    assert not {"pydantic", "rich", "psutil", "diagnose.engine.session"} & set(modules)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=lambda how: how.name)
def test_an_interrupted_check_leaves_nothing_behind(how, tmp_path, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("scratch")
    (tmp_path / "train.py").write_text("import time\nopen('started', 'w')\ntime.sleep(600)")
    process = psutil.Popen(
        [*COMMAND, "check", "train.py"],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(scratch)},
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_for(lambda: len(list(scratch.glob(f"diagnose-*/run-*/fs{tmp_path}/started"))) == 2)
    family = process.children(recursive=True)

    process.send_signal(how)
    _, errors = process.communicate()

    wait_for(lambda: not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in family))
    assert len(family) >= 4  # The server, its warden and two rehearsals.
    assert list(scratch.iterdir()) == []
    assert (process.returncode, errors) == ((130, "Interrupted.\n") if how == signal.SIGINT else (-9, ""))


def test_a_7b_model_is_sized_in_a_small_address_space(tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (8 * 2**30, 8 * 2**30))

    words = [
        "check",
        "--model",
        "giant",
        "--batch-size",
        "1",
        "--seq-len",
        "64",
        "--device",
        "h100",
        "--format",
        "json",
    ]
    done = subprocess.run([*COMMAND, *words], cwd=tmp_path, capture_output=True, preexec_fn=limit)

    assert json.loads(done.stdout)["memory"]["device"]["peak_allocated_bytes"] > 50 * 2**30


PICTURES = {
    "setup": [],
    "labels": ["tokens"],
    "eval": ["schedule"],
    "host_memory": ["host", "flame"],
    "placement": ["ipus"],
    "data": [],
    "optimization": ["learning-rate"],
}


@pytest.mark.parametrize("name", PICTURES)
def test_the_built_in_example_fails_is_found_and_is_fixed_offline(name, probes, rehearser, hub, capsys, tmp_path):
    hub.requests.clear()
    results = []

    assert show_example(next(probe for probe in probes if probe.name == name), probes, rehearser, results.append)
    assert "No problems remain" in capsys.readouterr().out
    assert hub.requests == []
    if PICTURES[name]:
        assert_drawn(results, tmp_path, *PICTURES[name])


def test_a_result_has_the_job_as_given_as_written_and_with_all_fixes(check, make_job):
    script = changed(LANGUAGE_MODEL, " + [tokenizer.eos_token_id]", "", '"out"', '"out", no_cuda=True')

    result = check(make_job(script), fix=True, selection=Selection(ignore=["host_memory"]))

    assert sorted((each.fix.number, each.fix.applied) for each in result.findings) == [(1, True), (2, False)]
    ends = [any(t.kind == "end" for t in each.pictures.example[0].tokens) for each in (result.written, result.fixed)]
    assert ends == [False, True] and "example" in result.behind_fix
    assert next(each for each in result.probes if each.name == "labels").details[0].startswith("with the applied fixes")
