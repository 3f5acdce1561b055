"""Other people's jobs as they are launched, from the folder that DIAGNOSE_OUTSIDE names: docs/outside-scripts.md."""

import ast
import json
import os
import shlex
import shutil
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest

from benchmarks.outside.scripts import LAST, MACHINE, MAIN, Plant
from diagnose.cli import app, checking
from diagnose.engine.session import Session

SOURCES = os.environ.get("DIAGNOSE_OUTSIDE")
FOLDER = Path(SOURCES or "").resolve()  # Each check changes the current folder.
NO_PLANT = Plant(probe="", fault="")
PLANTS = [
    pytest.param(script, plant, id=f"{script.name}-{plant.probe}-{plant.fault}")
    for script in MAIN
    for plant in script.plants
]

pytestmark = pytest.mark.skipif(not SOURCES, reason="DIAGNOSE_OUTSIDE names no folder")


class SessionLeftOpen(Session):
    """Its rehearsal server outlives the command, so that all the checks pay for the imports once."""

    def __exit__(self, *_):
        pass


@dataclass
class Outcome:
    status: int
    error: str | None
    probes: list[dict]
    findings: list[dict]

    @property
    def faults(self):
        return {(each["probe"], each["code"]) for each in self.findings if each["severity"] != "note"}

    @property
    def inconclusive(self):
        return {each["name"]: each["reason"] for each in self.probes if each["status"] == "inconclusive"}

    def __str__(self):
        parts = [f"exit {self.status}", *([self.error] if self.error else [])]
        parts += [f"{name} inconclusive: {reason}" for name, reason in self.inconclusive.items()]
        parts += ["{severity} {code} at {file}:{line}: {message}".format_map(each) for each in self.findings]
        return " ".join(" | ".join(parts).split())


@pytest.fixture
def copy(tmp_path):
    """Gives the folder in which a planted copy of a script is launched."""

    def make(script, plant):
        folder = shutil.copytree(FOLDER / script.name, tmp_path / script.name) / script.launched_in
        for edit in plant.edits:
            edit.apply(folder)
        return folder

    yield make
    shutil.rmtree(tmp_path)


@pytest.fixture
def check(copy, rehearser, monkeypatch, capsys, request):
    monkeypatch.setattr(checking, "Session", partial(SessionLeftOpen, rehearser=rehearser))

    def run(script, plant=NO_PLANT):
        selection = f"--select {plant.probe}" if plant.probe else ""
        line = f"{MACHINE} {script.options} {plant.options} {selection} {script.command} {plant.arguments}"
        with monkeypatch.context() as patch:
            patch.chdir(copy(script, plant))
            start = time.monotonic()
            status = app.run(["check", "--format", "json", *shlex.split(line)])
            seconds = time.monotonic() - start
        printed = capsys.readouterr()
        result = json.loads(printed.out) if printed.out else {"error": printed.err, "probes": [], "findings": []}
        outcome = Outcome(int(status), result["error"], result["probes"], result["findings"])
        with capsys.disabled():
            print(f"\n{request.node.name} | {seconds:.0f} s | {outcome}")
        return outcome

    return run


@pytest.fixture(scope="module")
def false_findings():
    """Those of each script that was checked as it stands in this run. None of them counts as finding a plant."""
    return {}


@pytest.mark.parametrize(("script", "plant"), PLANTS)
def test_a_replacement_applies_once_and_leaves_valid_source(script, plant, copy):
    folder = copy(script, plant)

    assert plant.edits or plant.arguments
    for file in {edit.file for edit in plant.edits}:
        text = (folder / file).read_text()
        assert text != (FOLDER / script.name / script.launched_in / file).read_text()
        if file.endswith(".py"):
            ast.parse(text)


@pytest.mark.parametrize("script", MAIN, ids=lambda script: script.name)
def test_unmodified(script, check, false_findings):
    outcome = check(script)
    false_findings[script.name] = outcome.faults

    assert (outcome.status, outcome.faults, outcome.inconclusive) == (0, set(), {})


@pytest.mark.parametrize(("script", "plant"), PLANTS)
def test_planted(script, plant, check, false_findings):
    found = check(script, plant).faults - false_findings.get(script.name, set())

    assert plant.probe in {probe for probe, code in found if code != "crash"}


@pytest.mark.parametrize("script", LAST, ids=lambda script: script.name)
def test_last(script, check):
    outcome = check(script)

    assert (outcome.error, outcome.faults) == (None, set())
