"""The versions that the adapters declare are those that the package allows and that CI runs."""

import configparser
import re
import tomllib
from pathlib import Path

import pytest

from diagnose.engine.check import Checker, Options
from diagnose.memory.device.choice import choose_target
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
    newest = pins_of("keras") | pins((ROOT / "tests/requirements.txt").read_text())
    oldest, name = newest | pins_of("oldest"), adapter.library.replace("_", "-")

    assert tuple(adapter.tested) == (oldest[name], newest[name])


def test_every_lower_bound_of_the_package_is_run():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    required = (*project["dependencies"], *project["optional-dependencies"]["train"])
    bounds, oldest = dict(re.match(r"([\w-]+)>=([\d.]+)", each).groups() for each in required), pins_of("oldest")

    assert {name: bound for name, bound in bounds.items() if not f"{oldest.get(name)}.".startswith(f"{bound}.")} == {}


def test_a_whole_check_finds_a_fault_and_verifies_its_fix(probes, rehearser, make_job):
    script = CLASSIFIER.replace('    eval_strategy="steps",\n', "")

    result = Checker(probes, rehearser, Options(target=choose_target("t4", None, None))).check(make_job(script))

    assert [(each.code, each.fix.status) for each in result.findings] == [("eval-never-runs", "verified")]
    assert "inconclusive" not in [each.status for each in result.probes]
    assert result.memory.device.peak_bytes > 0
