"""Builds and installs seccomp filters. That takes no privilege, so it also works in a default container."""

import ctypes
import errno
import os
import struct
from collections.abc import Mapping
from dataclasses import dataclass

from diagnose.system.syscalls import NEWEST_KNOWN, Architecture, this_architecture

ALLOW, ASK = 0x7FFF0000, 0x7FC00000
EQUALS, _EXCEEDS, HAS_ANY = 0x15, 0x25, 0x45
_LOAD, _RETURN = 0x20, 0x06
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16  # Offsets in `struct seccomp_data`.
_PR_SET_NO_NEW_PRIVS, _SET_MODE_FILTER = 38, 1
_ALL_THREADS, _KEEP_SPECULATION = 1, 4  # Before Linux 5.16, a filter otherwise turns on mitigations that cost speed.
WITH_LISTENER = 8 | 16  # NEW_LISTENER, and TSYNC_ESRCH, which lets it go with all threads from Linux 5.7 on.
WAIT_KILLABLY = 32  # From Linux 5.19 on, a signal need not interrupt a call that the listener has begun to answer.


def fail(number: int) -> int:
    """The call has no effect. With 0 it seems to succeed."""
    return 0x00050000 | number


@dataclass(frozen=True)
class When:
    """Tests the low 32 bits of an argument."""

    argument: int
    test: int
    value: int
    then: "Rule"
    otherwise: "Rule" = ALLOW


Rule = int | When


def _instruction(code: int, value: int, if_true: int = 0, if_false: int = 0) -> bytes:
    return struct.pack("=HBBI", code, if_true, if_false, value)


def _compiled(rule: Rule) -> list[bytes]:
    if isinstance(rule, int):
        return [_instruction(_RETURN, rule)]
    then = _compiled(rule.then)
    load = _instruction(_LOAD, _ARGUMENTS + 8 * rule.argument)
    return [load, _instruction(rule.test, rule.value, if_false=len(then)), *then, *_compiled(rule.otherwise)]


def numbered(rules: Mapping[str, Rule], architecture: Architecture) -> dict[int, Rule]:
    return {architecture.numbers[name]: rule for name, rule in rules.items() if name in architecture.numbers}


def program(rules: Mapping[int, Rule], architecture: Architecture) -> bytes:
    """Calls without a rule are allowed, unless they are of another architecture or too new to be known."""
    absent = _instruction(_RETURN, fail(errno.ENOSYS))
    code = [_instruction(_LOAD, _ARCHITECTURE), _instruction(EQUALS, architecture.audit_code, if_true=1), absent]
    code += [_instruction(_LOAD, _NUMBER), _instruction(_EXCEEDS, NEWEST_KNOWN, if_false=1), absent]
    for number, rule in rules.items():
        body = _compiled(rule)
        code += [_instruction(EQUALS, number, if_false=len(body)), *body]
    return b"".join([*code, _instruction(_RETURN, ALLOW)])


def give_up_privileges() -> None:
    """A process must promise this before it may confine itself."""
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))):
        raise _last_error()


def install(rules: Mapping[str, Rule], flags: int = 0) -> int:
    """For every thread of this process. Returns the listener, if the flags ask for one."""
    architecture = this_architecture()
    code = program(numbered(rules, architecture), architecture)
    buffer = ctypes.create_string_buffer(code)
    header = struct.pack("HP", len(code) // 8, ctypes.addressof(buffer))
    give_up_privileges()
    flags |= _ALL_THREADS | _KEEP_SPECULATION
    arguments = map(ctypes.c_long, (architecture.numbers["seccomp"], _SET_MODE_FILTER, flags))
    result: int = ctypes.CDLL(None, use_errno=True).syscall(*arguments, header)
    if result < 0:
        raise _last_error()
    return result


def _last_error() -> OSError:
    return OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
