"""The parts of the guard that need no rehearsal, and those for systems that the tests do not run on."""

import ctypes
import errno
import os
import re
import struct
from pathlib import Path
from types import SimpleNamespace

import pytest

from diagnose.engine.settings import load_settings
from diagnose.records.errors import UsageError
from diagnose.records.evidence import Evidence, Stop
from diagnose.rehearsal.core.shadow import Shadow
from diagnose.rehearsal.guard.self_test import decoys
from diagnose.runner.referee import Referee
from diagnose.runner.refusals import account_for
from diagnose.system import seccomp
from diagnose.system.confinement import Bounds, ConnectionAttempt, ProgramAttempt, SignalAttempt
from diagnose.system.linux_confinement import ASKING_RULES
from diagnose.system.seatbelt import Seatbelt
from diagnose.system.syscalls import ARCHITECTURES

HEADERS = {"x86_64": "/usr/include/x86_64-linux-gnu/asm/unistd_64.h", "aarch64": "/usr/include/asm-generic/unistd.h"}


@pytest.mark.parametrize("machine", ARCHITECTURES)
def test_the_numbers_of_the_calls_are_the_kernels(machine):
    if not os.path.exists(HEADERS[machine]):
        pytest.skip("needs the kernel's headers")
    found = re.findall(r"#define __NR(?:3264)?_(\w+)\s+(\d+)", Path(HEADERS[machine]).read_text())
    theirs = {"fchmodat2": 452} | {name: int(number) for name, number in found}  # Older headers lack that one.

    assert ARCHITECTURES[machine].numbers == {
        name: theirs[name] for name in (*ASKING_RULES, "socket", "seccomp") if name in theirs
    }


def run_filter(code, number, audit_code, *arguments):
    data = struct.pack("=iIQ6Q", number, audit_code, 0, *(*arguments, *[0] * 6)[:6])
    instructions, position, value = list(struct.iter_unpack("=HBBI", code)), 0, None
    while True:
        operation, if_true, if_false, operand = instructions[position]
        position += 1
        if operation == 0x06:
            return operand
        if operation == 0x20:
            (value,) = struct.unpack_from("=I", data, operand)
        else:
            holds = {0x15: value == operand, 0x25: value > operand, 0x45: value & operand}[operation]
            position += if_true if holds else if_false


@pytest.mark.parametrize("machine", ARCHITECTURES)
def test_the_filter_stops_writes_and_lets_reads_pass(machine):
    architecture = ARCHITECTURES[machine]
    numbers, own = architecture.numbers, architecture.audit_code
    code = seccomp.program(seccomp.numbered(ASKING_RULES, architecture), architecture)

    assert run_filter(code, numbers["openat"], own, 0, 0, os.O_RDONLY | os.O_CLOEXEC) == seccomp.ALLOW
    assert run_filter(code, numbers["ioctl"], own, 0, 0x5401) == seccomp.ALLOW
    assert run_filter(code, numbers["openat"], own, 0, 0, os.O_RDWR) == seccomp.ASK
    for name in ("unlinkat", "renameat2", "fchmod", "utimensat", "fsetxattr", "connect", "sendmsg", "execve"):
        assert run_filter(code, numbers[name], own) == seccomp.ASK
    for number, audit_code in ((463, own), (0x40000002, own), (5, 0x40000003)):  # Too new, x32 and i386.
        assert run_filter(code, number, audit_code) == seccomp.fail(errno.ENOSYS)


def test_the_self_test_finds_every_hole_of_a_process_that_is_not_confined(tmp_path):
    with decoys(tmp_path / "decoys") as find_holes:
        assert len(find_holes()) == 3


def test_seatbelt_gets_every_path_as_a_parameter(monkeypatch):
    calls = []
    library = SimpleNamespace(sandbox_init_with_parameters=lambda *arguments: calls.append(arguments))
    monkeypatch.setattr(ctypes, "CDLL", lambda _: library)

    Seatbelt().confine(Bounds('/private/tmp/a "b', ["/bin/python", "/bin/manager"]), reach_judge=None)

    ((profile, _, parameters, _),) = calls
    *words, end = parameters
    assert (words[1::2], end) == ([b'/private/tmp/a "b', b"/bin/python", b"/bin/manager"], None)
    assert set(re.findall(rb'\(param "(\w+)"\)', profile)) == set(words[::2])
    assert profile.count(b"(") == profile.count(b")")


@pytest.mark.parametrize(
    ("attempt", "verdict", "is_named"),
    [
        (ConnectionAttempt("/run/postgresql/.s.PGSQL.5432"), errno.EACCES, True),
        (ConnectionAttempt("127.0.0.1", 5432), errno.EACCES, True),
        (ConnectionAttempt("/run/nscd/socket"), errno.EACCES, False),
        (ConnectionAttempt("/tmp/nvidia-mps/control"), errno.EACCES, False),
        (ConnectionAttempt("/scratch/run-0/tmp/pymp-a/listener"), None, False),
        (ProgramAttempt("/scratch/python"), None, False),
        (ProgramAttempt("/bin/sh"), errno.EACCES, True),
        (SignalAttempt(os.getpid()), errno.EACCES, True),
    ],
)
def test_the_referee_names_only_refusals_that_matter(attempt, verdict, is_named):
    referee = Referee(Bounds("/scratch", ["/scratch/python"]), Shadow("/scratch/run-0/fs", "/scratch"), session=-1)

    assert (referee.judge(attempt), bool(referee.refusals)) == (verdict, is_named)


@pytest.mark.parametrize(
    ("refused", "stop", "kind"),
    [
        (True, Stop("exception", "", "AssertionError"), "refused"),
        (True, Stop("exception", "status 7", "RuntimeError", phase="data"), "refused"),
        (True, Stop("signal", "the job was killed by SIGSEGV"), "refused"),
        (True, Stop("exception", "could not connect to server", "Error", phase="forward"), "refused"),
        (False, Stop("exception", "[Errno 1] Operation not permitted", "OSError"), "refused"),
        (True, Stop("exception", "Target 9 is out of bounds.", "IndexError", phase="loss"), "exception"),
        (True, Stop("exception", "module 'os' has no attribute 'getcwdd'", "AttributeError"), "exception"),
        (False, Stop("exception", "", "AssertionError"), "exception"),
    ],
)
def test_a_stop_that_a_refusal_may_explain_is_no_crash(refused, stop, kind):
    evidence = Evidence(stop=stop)

    account_for(["a write to /data/model.bin"] * refused, evidence)

    assert evidence.stop.kind == kind


def test_a_file_cannot_switch_the_guard_off(tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.diagnose]\nallow_unguarded = true")

    with pytest.raises(UsageError, match="pass --allow-unguarded"):
        load_settings(tmp_path)
