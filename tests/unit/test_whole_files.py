"""Writing the user's files, and scratch folders, whatever happens meanwhile."""

import os
import random
import signal
import subprocess
import sys
import time

import pytest

from diagnose.fixes.apply import NotWritten, write_job
from diagnose.jobs.source import Edit
from diagnose.system.scratch import Scratch
from diagnose.system.whole_files import replace_files

SIZE = 2**20
WRITER = f"""
import itertools, pathlib, sys
from diagnose.system.whole_files import replace_files
for turn in itertools.count():
    replace_files({{pathlib.Path(name): bytes([turn % 256]) * {SIZE} for name in sys.argv[1:]}})
    print(flush=True)
"""


@pytest.mark.parametrize("portable", ["0", "1"])
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=lambda how: how.name)
def test_files_are_whole_whenever_two_writers_are_killed(how, portable, tmp_path):
    paths, chance = [tmp_path / "train.py", tmp_path / "model.py"], random.Random(0)
    for _ in range(4):
        command, environment = [sys.executable, "-c", WRITER, *paths], os.environ | {"DIAGNOSE_PORTABLE": portable}
        writers = [subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) for _ in range(2)]
        writers[0].stdout.readline()
        time.sleep(chance.random() / 20)
        for writer in writers:
            writer.send_signal(how)
            writer.communicate()

        contents = [path.read_bytes() for path in paths]
        assert [writer.returncode for writer in writers] == [-how] * 2
        assert all(each == each[:1] * SIZE for each in contents)
        assert how == signal.SIGKILL or contents[0] == contents[1]
    replace_files(dict.fromkeys(paths, b""))
    assert sorted(tmp_path.iterdir()) == sorted(paths)


@pytest.fixture
def fix(make_job):
    job = make_job("steps = 1\n")
    return job, job.edited([Edit(str(job.entry.path), 8, 9, "2")])


def test_a_read_only_folder_is_named(fix, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, _: path != tmp_path)  # Root may write anywhere.

    with pytest.raises(NotWritten, match=r"folder .* is read-only"):
        write_job(*fix)
    assert (tmp_path / "train.py").read_text() == "steps = 1\n"


def test_two_checks_may_write_the_same_fix(fix, tmp_path):
    write_job(*fix)
    write_job(*fix)

    assert (tmp_path / "train.py").read_text() == "steps = 2\n"


def test_only_a_scratch_folder_whose_maker_is_dead_is_removed(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", None)
    (users := tmp_path / "diagnose-notes").mkdir()
    abandoning = "import os, diagnose.system.scratch as s; s.Scratch(); os._exit(0)"
    subprocess.run([sys.executable, "-c", abandoning], check=True)
    assert len(list(tmp_path.iterdir())) == 2

    with Scratch() as first, Scratch() as second:
        assert set(tmp_path.iterdir()) == {users, first, second}
    assert list(tmp_path.iterdir()) == [users]
