"""`diagnose check --watch`, with the test as the editor."""

import json
import signal
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest

from diagnose.cli.app import run
from diagnose.records.errors import ExitCode
from support.jobs import OWN_LOOP, changed

OBSOLETE = "from transformers import TrainingArguments\nTrainingArguments(evaluation_strategy='steps')\n"


@contextmanager
def watching(folder, *words):
    command = [sys.executable, "-m", "diagnose", "check", *words, "--watch", "--format", "json"]
    with psutil.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == ExitCode.INTERRUPTED


def next_answer(process):
    result = json.loads(process.stdout.readline())
    return result["input"], result["error"] or [finding["code"] for finding in result["findings"]]


def test_a_save_is_answered_by_the_same_server(tmp_path):
    (tmp_path / "train.py").write_text(changed(OWN_LOOP, "        net.train()\n", ""))
    with watching(tmp_path, "train.py", "--select", "eval") as process:
        assert next_answer(process) == ("train.py", ["eval-mode-left-on"])
        server = process.children()

        (tmp_path / "train.py").write_text(OWN_LOOP)

        assert next_answer(process) == ("train.py", [])
        assert process.children() == server != []


def test_it_follows_the_jobs_modules_and_outlasts_a_broken_save(tmp_path):
    for name, text in {"train": "import settings", "settings": "", "other": "pass"}.items():
        (tmp_path / f"{name}.py").write_text(text)
    with watching(tmp_path, "other.py", "train.py", "--static") as process:
        assert [next_answer(process), next_answer(process)] == [("other.py", []), ("train.py", [])]

        (tmp_path / "train.py").write_text("import settings(")
        assert "train.py" in next_answer(process)[1]
        (tmp_path / "saved").write_text("import settings\n")
        (tmp_path / "saved").replace(tmp_path / "train.py")
        assert next_answer(process) == ("train.py", [])
        (tmp_path / "settings.py").write_text(OBSOLETE)
        assert next_answer(process) == ("train.py", ["setup-unknown-argument"])


@pytest.mark.parametrize("words", [["--fix"], ["--format", "sarif"]], ids=" ".join)
def test_what_cannot_go_on_for_ever_is_refused(words, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    assert run(["check", "train.py", "--watch", *words]) == ExitCode.USAGE
    assert "--watch" in capsys.readouterr().err
