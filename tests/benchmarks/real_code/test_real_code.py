"""Other people's scripts, from the folder that DIAGNOSE_EXAMPLES names. docs/measurements.md says what to put there."""

import os
import re
import shlex
import shutil
from pathlib import Path

import pytest

from benchmarks.real_code import data
from benchmarks.real_code.examples import EXAMPLES
from diagnose.engine.session import Choices, Plan, Session

SOURCES = os.environ.get("DIAGNOSE_EXAMPLES")
# True findings: this script uses a name that accelerate has removed.
OWN_FAULTS = {"run_clm_no_trainer": {"setup-missing-name"}}

pytestmark = pytest.mark.skipif(not SOURCES, reason="DIAGNOSE_EXAMPLES names no folder")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    place = Path(shutil.copytree(SOURCES, tmp_path_factory.mktemp("examples") / "work"))
    for write in (data.write_text, data.write_images, data.write_speech):
        write(place)
    return place


@pytest.fixture
def codes(folder, rehearser):
    def check(example, script, arguments):
        plan = Plan(Choices(device="t4"), folder)
        result = Session(rehearser=rehearser).check(plan, script, shlex.split(arguments))
        return result, {finding.code for finding in result.findings} - OWN_FAULTS.get(example, set())

    return check


@pytest.mark.parametrize("name", EXAMPLES)
def test_it_is_checked_to_the_end_with_no_false_finding(name, codes):
    result, found = codes(name, f"{name}.py", EXAMPLES[name][0])

    assert (result.error, found) == (None, set())
    assert [probe.status for probe in result.probes[1:5]] == ["passed"] * 4, result.probes


@pytest.mark.parametrize("number", [1, 2])
@pytest.mark.parametrize("name", EXAMPLES)
def test_a_planted_fault_is_found(name, number, codes, folder):
    plant = EXAMPLES[name][number]
    text, changes = re.subn(plant.old, plant.new, (folder / f"{name}.py").read_text(), count=1)
    assert changes
    (folder / "planted.py").write_text(text)

    assert codes(name, "planted.py", f"{EXAMPLES[name][0]} {plant.arguments}")[1] == {plant.code, *plant.also}
