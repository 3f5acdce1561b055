"""Forks of the server, one for each set of further libraries, so that no job starts with the imports of another."""

import os
import signal
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from typing import NoReturn

_KEPT = 6


@dataclass(frozen=True)
class _Branch:
    pid: int
    line: Connection
    lifeline: Connection  # Nothing is sent. The branch ends when it closes, even in the middle of a rehearsal.

    def end(self) -> int:
        self.line.close()
        self.lifeline.close()
        with suppress(ChildProcessError):
            return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        return 0


class Branches:
    def __init__(self, answer: Callable[[tuple[str, ...], bytes], bytes], shut_down: Callable[[], None]) -> None:
        """Both are called in a branch."""
        self._answer, self._shut_down = answer, shut_down
        self._branches: dict[tuple[str, ...], _Branch] = {}  # The one that was used last comes last.
        self._ends: list[Connection] = []
        self._changing = threading.Lock()
        os.register_at_fork(after_in_child=self._close_ends)

    def _close_ends(self) -> None:
        """A fork that held one would keep the other side from seeing it close."""
        while self._ends:
            self._ends.pop().close()

    def ask(self, libraries: tuple[str, ...], request: bytes, private: Iterable[int]) -> bytes:
        """`private` are the server's descriptors that a new branch must let go of."""
        with self._changing:
            branch = self._branches.pop(libraries, None) or self._fork(libraries, private)
            self._branches[libraries] = branch
            if len(self._branches) > _KEPT:
                self._branches.pop(next(iter(self._branches))).end()
        try:
            branch.line.send_bytes(request)
            return branch.line.recv_bytes()
        except (EOFError, OSError):
            with self._changing:  # The server ends as its branch did, and the command says why.
                status = branch.end()
                if status < 0:
                    signal.raise_signal(-status)
                os._exit(status)

    def end_all(self) -> None:
        self._changing.acquire()  # Never released: nothing more may start.
        for branch in self._branches.values():
            branch.lifeline.close()
        for branch in self._branches.values():
            with suppress(ChildProcessError):
                os.waitpid(branch.pid, 0)

    def _fork(self, libraries: tuple[str, ...], private: Iterable[int]) -> _Branch:
        (line, theirs), (watched, lifeline) = Pipe(), Pipe(duplex=False)
        self._ends = [*(each for each in self._ends if not each.closed), line, lifeline]
        if pid := os.fork():
            theirs.close()
            watched.close()
            return _Branch(pid, line, lifeline)
        self._ends = [theirs, watched]
        nowhere = os.open(os.devnull, os.O_RDWR)
        for descriptor in private:
            os.dup2(nowhere, descriptor)
        os.close(nowhere)
        threading.Thread(target=self._end_with, args=[watched], daemon=True).start()
        with suppress(EOFError, ConnectionError):  # Any other error ends it as it would end the server.
            while True:
                theirs.send_bytes(self._answer(libraries, theirs.recv_bytes()))
        os._exit(0)

    def _end_with(self, lifeline: Connection) -> NoReturn:
        os.read(lifeline.fileno(), 1)
        self._shut_down()
        os._exit(0)
