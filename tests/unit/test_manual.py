import json
import re
import runpy
from pathlib import Path

import pytest

from diagnose.cli.app import run
from diagnose.engine.selection import all_rules
from diagnose.jobs.program import Program
from diagnose.probe import Case
from diagnose.records.evidence import Built, Evidence, Run, TrainerSetup
from support.packages import install_example
from support.rule_reference import rule_reference

ROOT = Path(__file__).parents[2]


def test_every_rule_explains_itself(probes):
    for rule in all_rules(probes).values():
        assert {"What is detected", "Why it hurts", "Fix safety"} <= set(re.findall(r"## (.*)", rule.explanation))


def test_the_rule_reference_is_up_to_date(probes, tmp_path):
    fresh = tmp_path / "rules.md"
    fresh.write_text(rule_reference(probes))

    if fresh.read_text() != (ROOT / "docs/rules.md").read_text():
        pytest.fail(f"A rule has changed. To regenerate the reference, run: cp {fresh} docs/rules.md", pytrace=False)


@pytest.fixture
def documented_probe(tmp_path, monkeypatch):
    module = install_example(tmp_path / "site", "Write a probe")
    monkeypatch.syspath_prepend(module.parent)
    monkeypatch.chdir(tmp_path)
    return runpy.run_path(module)["PROBE"]


@pytest.mark.parametrize(("limit", "codes"), [("", ["disk-keeps-every-checkpoint"]), (", save_total_limit=2", [])])
def test_the_documented_probe_is_found_and_reports(limit, codes, documented_probe, capsys):
    Path("train.py").write_text(documented_probe.example().replace("save_steps=1", f"save_steps=1{limit}"))

    status = run(["check", "train.py", "--static", "--select", "disk", "--format", "json"])

    findings = json.loads(capsys.readouterr().out)["findings"]
    assert (status, [each["code"] for each in findings]) == (len(codes), codes)
    assert all("save_total_limit=2" in each["fix"]["diff"] for each in findings)


@pytest.mark.parametrize("finished", [True, False])
def test_the_documented_fix_needs_a_finished_training(finished, documented_probe, make_job):
    training = Run(trainer=TrainerSetup(Built("Trainer"), Built("TrainingArguments")), finished=finished)
    case = Case(Program(make_job(documented_probe.example())), Evidence([training]))

    assert documented_probe.rules[0].effect(case).seen is finished
