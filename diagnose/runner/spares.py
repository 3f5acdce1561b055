"""Where no fork server can run, each rehearsal pays for the imports. So interpreters start ahead of their requests."""

import os
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil

from diagnose.memory.host.reading import available_bytes
from diagnose.records.sizes import GIB
from diagnose.rehearsal.protocol import Request, encode
from diagnose.runner import boot, spawned
from diagnose.runner.warden import Warden
from diagnose.system import SYSTEM

_ROOM_FOR_EACH = GIB  # One holds under half of that.


class Spares:
    def __init__(self, warden: Warden) -> None:
        self.waiting: list[psutil.Popen] = []
        self._warden = warden
        self._lines: dict[int, socket.socket] = {}

    def start(self, request: Request, folder: Path) -> tuple[psutil.Process, socket.socket]:
        """Also gives our end of the process's line to its keeper."""
        (folder / spawned.REQUEST_FILE).write_bytes(encode(request))
        for ended in [each for each in self.waiting if each.poll() is not None]:
            self.waiting.remove(ended)
            self._warden.forget(ended.pid)
            self._lines.pop(ended.pid).close()
        if request.is_for_keras:
            process = self._spawn()
        else:
            process = self.waiting.pop(0) if self.waiting else self._spawn(spawned.WITH_TORCH)
        with suppress(BrokenPipeError), process.stdin as pipe:
            pipe.write(os.fsencode(folder))
        return process, self._lines.pop(process.pid)

    def top_up(self, wanted: int, busy: int) -> None:
        """Only with cores and memory that the `busy` rehearsals do not need."""
        count = min(wanted, (os.cpu_count() or 1) - busy, available_bytes() // _ROOM_FOR_EACH - busy)
        self.waiting += [self._spawn(spawned.WITH_TORCH) for _ in range(count - len(self.waiting))]

    def _spawn(self, *options: str) -> psutil.Popen:
        ours, theirs = socket.socketpair()
        with theirs:
            process = psutil.Popen(
                [*boot.command(spawned.__name__), str(theirs.fileno()), *options],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env={**SYSTEM.spawn_environment, **os.environ},
                start_new_session=True,
            )
        self._lines[process.pid] = ours
        self._warden.watch(process.pid)
        return process
