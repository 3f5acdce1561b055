"""The sampler of a job's workers, between its costly readings."""

import subprocess
import sys

import pytest

from diagnose.profiling import family
from diagnose.records.sizes import MIB

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs proportional sizes")

NEVER = 10**9
JOB = """
import os, sys
shared = b'x' * 200 * 2**20
grow = "held = b'x' * 50 * 2**20; print(flush=True); input()"
if not os.fork():
    print(flush=True); input()
    {}
    os._exit(0)
os.wait()
"""


@pytest.fixture(autouse=True)
def one_listing_and_no_routine_walk(monkeypatch):
    for name, pause in {"SHORTEST": 0, "LIST": NEVER, "WALK": NEVER, "URGENT_WALK": 0}.items():
        monkeypatch.setattr(family, f"_{name}_PAUSE", pause)


@pytest.mark.parametrize(
    "growth", ["exec(grow)", "os.execv(sys.executable, [sys.executable, '-c', grow])"], ids=["in place", "after exec"]
)
def test_a_known_workers_growth_counts_at_once(growth):
    command = [sys.executable, "-c", JOB.format(growth)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as job:
        sampler, readings = family.Family(job.pid), []
        for _ in range(2):
            job.stdout.readline()
            readings.append(sampler.added_by_workers())
            job.stdin.write(b"\n")

    assert 45 * MIB < readings[1] - readings[0] < 75 * MIB
