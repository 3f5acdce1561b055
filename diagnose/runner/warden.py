"""A small process that outlasts the server, however that ends, to kill its rehearsals and remove the scratch folder.

It waits for the end of a pipe, which needs nothing of the system, and no help from a job that is stuck in native code.
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from diagnose.runner import boot
from diagnose.system.scratch import remove_scratch


class Warden:
    """The server's end of the pipe."""

    def __init__(self, scratch: Path) -> None:
        theirs, self._pipe = os.pipe()
        command = [*boot.command(__name__), str(scratch)]
        self._process = subprocess.Popen(command, stdin=theirs, start_new_session=True)
        os.close(theirs)

    def watch(self, group: int) -> None:
        self._send(group)

    def watch_this_fork(self) -> None:
        """A fork holds the pipe open until it has given its own name, so there is no moment at which it is missed."""
        self.watch(os.getpid())
        os.close(self._pipe)

    def forget(self, group: int) -> None:
        """Its number may now be given to a stranger."""
        self._send(-group)

    def _send(self, number: int) -> None:
        with suppress(BrokenPipeError):
            os.write(self._pipe, b"%d\n" % number)


def main() -> None:
    for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # A scheduler signals all processes of a job at once.
        signal.signal(each, signal.SIG_IGN)
    groups: set[int] = set()
    for number in map(int, sys.stdin):
        groups = groups | {number} if number > 0 else groups - {-number}
    for group in groups:
        with suppress(OSError):
            os.killpg(group, signal.SIGKILL)
    remove_scratch(Path(sys.argv[1]))
