import json
import sys

import pytest

from diagnose.cli.app import run
from diagnose.records.result import ExcerptLine, Finding, ProbeResult, Result
from diagnose.reports.terminal import TerminalReporter

FAULTY = "from transformers import TrainingArguments\nTrainingArguments(no_cuda=True)\n"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.py").write_text(FAULTY)
    (tmp_path / "ipu_config.json").write_text('{"layers_per_ipu": [2, 2]}')
    (tmp_path / "ds.json").write_text('{"zero_optimization": {"stage": 2}}')


@pytest.mark.parametrize(
    ("words", "status", "text"),
    [
        ("check train.py --static", 1, "it is now `use_cpu`"),
        ("check train.py --static --ignore setup-unknown-argument", 0, "No problems found in what was checked: setup"),
        ("check train.py --static --select eval,labels", 0, "what was checked: nothing"),
        ("check train.py absent.py --static", 2, "absent.py does not exist"),
        ("check train.py --select eval-never-run", 2, "Did you mean eval-never-runs?"),
        ("check train.py --format xml", 2, "Choose one of"),
        ("check train.py --static --fix", 2, "verified by a rehearsal"),
        ("check train.py --substitute name", 2, "HUB_NAME=PATH"),
        ("check train.py --substitute name=absent", 2, "does not exist"),
        ("check train.py --epochs 3", 2, "--epochs"),
        ("check train.py --device t5", 2, "one of: t4, "),
        ("check train.py --device cuda --memory 24", 2, "such as 24GiB"),
        ("check train.py --device t4 --torch-version new", 2, "like 2.14"),
        ("check train.py --static --select device_memory", 0, "needs a rehearsal"),
        ("check", 2, "diagnose check INPUT"),
        ("check ipu_config.json", 2, "--model NAME"),
        ("check ipu_config.json --model m --device t4", 2, "only be sized for IPUs"),
        ("check ipu_config.json --model m --task translate", 2, "Did you mean translation?"),
        ("check ipu_config.json --model m --mode eval", 2, "train, inference, generation"),
        ("check ipu_config.json --model m --seq-len 0", 2, "--seq-len"),
        ("check train.py --device t4 --seq-len 8", 2, "--seq-len applies to configs and to jobs on IPUs"),
        ("check train.py --device ipu --mode train", 2, "leave it out"),
        ("check train.py --device mac-24 --devices 2", 2, "A Mac has one GPU"),
        ("check train.py --device t4 --launcher ds.json", 2, "--devices"),
        ("check train.py --launcher absent.yaml", 2, "absent.yaml does not exist"),
        ("rule eval-never-runs", 0, "## Why it hurts"),
        ("rule", 0, "labels-shift"),
        ("rule nonsense", 2, "lists them all"),
        ("reproduce nonsense", 2, "setup, labels, eval"),
    ],
)
def test_the_command_answers_with_a_status_and_a_message(words, status, text, capsys):
    assert run(words.split()) == status
    assert text in "".join(capsys.readouterr())


def test_unreadable_input_still_gives_its_json_line(capsys):
    assert run(["check", "absent.py", "--format", "json"]) == 2
    assert "does not exist" in json.loads(capsys.readouterr().out)["error"]


@pytest.mark.parametrize(("table", "status"), [('ignore = ["setup"]', 0), ("ignor = []", 2), ("ignore = [", 2)])
def test_pyproject_sets_defaults(table, status, tmp_path):
    (tmp_path / "pyproject.toml").write_text(f"[tool.diagnose]\n{table}")

    assert run(["check", "train.py", "--static"]) == status


def test_without_the_library_the_static_pass_is_no_pass(monkeypatch, tmp_path, capsys):
    monkeypatch.setitem(sys.modules, "peft", None)
    (tmp_path / "train.py").write_text("import peft")

    assert run(["check", "train.py", "--static"]) == 3
    assert "peft is not installed" in capsys.readouterr().out


def test_a_bug_of_ours_has_its_own_status(monkeypatch, capsys):
    monkeypatch.setattr("diagnose.engine.session.load_probes", lambda: 1 / 0)

    assert run(["check", "train.py"]) == 4
    assert "bug in diagnose" in capsys.readouterr().err


def test_users_text_stays_text(capsys):
    hostile = "[bold]x[/bold] \x1b[2J"
    finding = Finding("crash", "setup", "error", hostile, hostile, 1, excerpt=[ExcerptLine(1, hostile)])

    TerminalReporter().report(Result(hostile, [ProbeResult("setup", "failed", hostile)], [finding]))

    output = capsys.readouterr().out
    assert output.count(r"[bold]x[/bold] \x1b[2J") == 5 and "\x1b" not in output
