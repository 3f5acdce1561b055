"""What a rehearsal notes of the commands that it withholds, and which files it takes for a library's."""

import sys
from types import SimpleNamespace

import pytest

from diagnose.records.evidence import Evidence, Site
from diagnose.rehearsal.core.programs import note_program
from diagnose.rehearsal.guard.commands import _program
from diagnose.system.ownership import is_library_file


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ('PASSWORD="correct horse" ./upload.sh', "upload.sh"),
        (r"PASSWORD=correct\ horse ./upload.sh", "upload.sh"),
        ("PASSWORD=$(echo horse) ./upload.sh", "''"),
        ("PASSWORD='correct horse", "''"),
        ("echo it's done", "echo"),
        (["/bin/rm", "-r", "out"], "rm"),
    ],
)
def test_no_part_of_a_secret_is_taken_for_the_program(command, name):
    assert _program(command) == name


@pytest.mark.parametrize(
    ("command", "started"),
    [
        ("cat rows.txt | python train.py", ["train.py"]),
        ("cat rows.txt|python train.py", ["train.py"]),
        ("ls out || bash fit.sh", ["fit.sh"]),
        ("wget rows.txt & python train.py", ["train.py"]),
        ("ls | grep train.py | tee found.py", []),
        ("sed -i 's|a|b|' train.py", []),
    ],
)
def test_a_script_is_noted_wherever_the_command_starts_it(command, started):
    evidence = Evidence()

    note_program(SimpleNamespace(site=lambda: Site("job.py", 1)), evidence, command)

    assert [each.class_name for each in evidence.skipped_programs] == started


@pytest.mark.parametrize(
    ("folder", "is_library"), [("site-packages", True), ("dist-packages", True), ("ml-packages", False)]
)
def test_only_pythons_own_folders_hold_libraries(folder, is_library, monkeypatch):
    monkeypatch.setitem(sys.modules, "trl", None)  # As a job blocks an import.

    assert is_library_file(f"/home/me/{folder}/project/train.py") is is_library
