"""Has the Linux kernel refuse every write outside some folders, and every program but a few."""

import ctypes
import os
import struct
from collections.abc import Sequence
from contextlib import suppress

from diagnose.system.seccomp import give_up_privileges

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # The same on every architecture in use.
_QUERY_VERSION = _PATH_BENEATH = 1
_EXECUTE = 1
_WRITE_RIGHTS = 1 << 1 | sum(1 << bit for bit in range(4, 13))  # Write to files; remove and make entries.
_REFER, _TRUNCATE = 1 << 13, 1 << 14


def restrict(folders: Sequence[str], programs: Sequence[str]) -> None:
    """For this thread and all that it starts."""
    version = _call(_CREATE_RULESET, None, ctypes.c_size_t(0), _QUERY_VERSION)
    if version < 2:
        raise OSError("the first version of Landlock forbids every rename between folders, which healthy jobs do")
    writing = _WRITE_RIGHTS | _REFER | (_TRUNCATE if version >= 3 else 0)
    ruleset = _call(_CREATE_RULESET, struct.pack("=Q", writing | _EXECUTE), ctypes.c_size_t(8), 0)
    try:
        for path, rights in (dict.fromkeys(folders, writing) | dict.fromkeys(programs, _EXECUTE)).items():
            with suppress(FileNotFoundError):
                _allow(ruleset, path, rights)
        give_up_privileges()
        _call(_RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)


def _allow(ruleset: int, path: str, rights: int) -> None:
    descriptor = os.open(path, os.O_PATH)
    try:
        _call(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
    finally:
        os.close(descriptor)


def _call(*arguments: object) -> int:
    result: int = ctypes.CDLL(None, use_errno=True).syscall(*arguments)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
