"""Failures that are expected, and the exit codes of the command."""

from enum import IntEnum

from diagnose.secrets import redact


class ExitCode(IntEnum):
    CLEAN = 0
    FINDINGS = 1
    USAGE = 2
    INCONCLUSIVE = 3
    INTERNAL = 4
    INTERRUPTED = 130


class _Masked(Exception):
    def __str__(self) -> str:
        return redact(super().__str__())


class UsageError(_Masked):
    """Bad options or unreadable input. The message names the cause and the way out."""


class InternalError(_Masked):
    """A bug of ours, caught in another process."""
