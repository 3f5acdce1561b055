import json
import re
import runpy
import tomllib
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from diagnose.cli.app import run
from diagnose.engine.selection import all_rules
from diagnose.jobs.program import Program
from diagnose.probe import Case
from diagnose.records.evidence import Built, Evidence, Run, TrainerSetup
from support.rule_reference import rule_reference

ROOT = Path(__file__).parents[2]


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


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
    """The example under "Writing a probe", installed as its own distribution."""
    blocks = {token.info: token.content for token in tokens(ROOT / "docs/architecture.md") if token.type == "fence"}
    ((group, entries),) = tomllib.loads(blocks["toml"])["project"]["entry-points"].items()
    ((name, target),) = entries.items()
    module, _, attribute = target.partition(":")
    metadata = tmp_path / f"site/{module}-1.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text(f"Name: {module}\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(f"[{group}]\n{name} = {target}\n")
    (tmp_path / f"site/{module}.py").write_text(blocks["python"])
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.chdir(tmp_path)
    return runpy.run_path(tmp_path / f"site/{module}.py")[attribute]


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
