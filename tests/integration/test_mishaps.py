"""What goes wrong around a check: the Hub, the disk, the server and other writers."""

import os
import shutil
from types import SimpleNamespace

import psutil
import pytest

from diagnose.engine.check import Checker, Options
from diagnose.records.errors import ExitCode
from diagnose.runner.client import Rehearser
from support.hub import MockHub
from support.jobs import CLASSIFIER, OWN_LOOP, changed

FROM_THE_HUB = changed(CLASSIFIER, '"encoder"', '"acme/encoder"')
RENAMED = changed(CLASSIFIER, "eval_strategy", "evaluation_strategy")


def test_the_hub_is_asked_once_for_all_rehearsals(rehearser, make_job, hub):
    job = make_job(FROM_THE_HUB)
    assert rehearser.rehearse(job).finished
    hub.requests.clear()

    assert rehearser.rehearse(job).finished
    assert hub.requests == []


def test_a_hub_that_hangs_up_is_given_up_on_and_a_dead_server_is_replaced(probes, make_job, monkeypatch):
    with MockHub() as broken:
        broken.hangs_up = True
        monkeypatch.setenv("HF_ENDPOINT", broken.url)
        before = set(psutil.Process().children())
        with Rehearser() as rehearser:
            (server,) = set(psutil.Process().children()) - before
            server.kill()
            os.waitid(os.P_PID, server.pid, os.WEXITED | os.WNOWAIT)

            result = Checker(probes, rehearser).check(make_job(FROM_THE_HUB))
        broken.shutdown()

    assert (result.exit_code, result.findings) == (ExitCode.INCONCLUSIVE, [])
    assert "does not answer" in result.probes[1].reason and "--substitute" in result.probes[1].reason
    assert 2 <= len(broken.requests) <= 4  # Two tries for each of two rehearsals, which run side by side.


def test_a_full_scratch_disk_is_named_before_anything_starts(probes, make_job, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=2**30, free=0))

    with Rehearser() as rehearser:
        result = Checker(probes, rehearser).check(make_job(OWN_LOOP))

    assert result.exit_code is ExitCode.INCONCLUSIVE
    assert "is full" in result.probes[1].reason and "TMPDIR" in result.probes[1].reason


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_disk_that_fills_during_the_job_is_not_the_jobs_fault(check, make_job):
    result = check(make_job("open('/dev/full', 'wb', 0).write(b'x')"))

    assert (result.exit_code, result.findings) == (ExitCode.INCONCLUSIVE, [])
    assert "is full" in result.probes[1].reason


def test_a_file_that_is_edited_during_the_check_is_not_overwritten(probes, rehearser, make_job, tmp_path):
    job, edited = make_job(RENAMED), RENAMED + "# mine\n"

    def edit(_):
        (tmp_path / "train.py").write_text(edited)

    result = Checker(probes, rehearser, Options(fix=True), progress=edit).check(job)

    assert (tmp_path / "train.py").read_text() == edited
    assert (result.exit_code, result.findings[0].fix.applied) == (ExitCode.FINDINGS, False)
    assert "changed while it was being checked" in result.findings[0].fix.reason
