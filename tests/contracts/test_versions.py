"""The versions that the adapters declare are those that the package allows and that CI runs."""

import configparser
import json
import re
import tomllib
from pathlib import Path

import pytest

from diagnose.cli.app import run
from diagnose.rehearsal.adapters import ADAPTERS
from support.jobs import CLASSIFIER

ROOT = Path(__file__).parents[2]


def pins(text):
    return dict(re.findall(r"^\s*([\w-]+)==([\d.]+)", text.replace("-cpu", ""), re.M))


def pins_of(environment):
    tox = configparser.ConfigParser(interpolation=None)
    tox.read(ROOT / "tox.ini")
    return pins(tox[f"testenv:{environment}"]["deps"])


@pytest.mark.parametrize("adapter", [each for each in ADAPTERS if each.tested], ids=lambda each: each.library)
def test_the_oldest_and_the_newest_declared_version_are_run(adapter):
    listed = "".join((ROOT / "tests" / each / "requirements.txt").read_text() for each in (".", "libraries"))
    newest = pins_of("keras") | pins(listed)
    oldest, name = newest | pins_of("oldest"), adapter.library.partition(".")[0].replace("_", "-")

    assert tuple(adapter.tested) == (oldest[name], newest[name])


def test_every_lower_bound_of_the_package_is_run():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    required = (*project["dependencies"], *project["optional-dependencies"]["train"])
    bounds, oldest = dict(re.match(r"([\w-]+)>=([\d.]+)", each).groups() for each in required), pins_of("oldest")

    assert {name: bound for name, bound in bounds.items() if not f"{oldest.get(name)}.".startswith(f"{bound}.")} == {}


def test_a_whole_check_finds_a_fault_and_verifies_its_fix(site, tmp_path, monkeypatch, capsys):
    (tmp_path / "train.py").write_text(CLASSIFIER.replace('    eval_strategy="steps",\n', ""))
    monkeypatch.chdir(tmp_path)

    assert run(["check", "--help"]) == 0
    assert run(["check", "train.py", "--static"]) == 0
    capsys.readouterr()
    status = run(["check", "train.py", "--device", "t4", "--format", "json", "--html", "report.html"])

    result = json.loads(capsys.readouterr().out)
    assert [(each["code"], each["fix"]["status"]) for each in result["findings"]] == [("eval-never-runs", "verified")]
    assert (status, [each for each in result["probes"] if each["status"] == "inconclusive"]) == (1, [])
    assert "eval-never-runs" in (tmp_path / "report.html").read_text()
