"""Failures that are expected, and the exit codes of the command."""

from enum import IntEnum


class ExitCode(IntEnum):
    CLEAN = 0
    FINDINGS = 1
    USAGE = 2
    INCONCLUSIVE = 3
    INTERNAL = 4
    INTERRUPTED = 130


class UsageError(Exception):
    """Bad options or unreadable input. The message names the cause and the way out."""


class InternalError(Exception):
    """A bug of ours, caught in another process."""
