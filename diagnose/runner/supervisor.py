"""Starts rehearsal processes, holds each to its time, memory and disk, and leaves nothing of them behind."""

import itertools
import os
import re
import signal
import socket
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil

from diagnose.memory.host.reading import available_bytes, own_bytes_while_alive
from diagnose.records.evidence import Evidence, Site, Stop
from diagnose.records.sizes import format_size
from diagnose.rehearsal import child
from diagnose.rehearsal.core.journal import REPLY_FILE
from diagnose.rehearsal.core.shadow import Shadow
from diagnose.rehearsal.guard.kernel import bounds_of
from diagnose.rehearsal.protocol import Reply, Request, decode
from diagnose.runner.caches import hub_cache
from diagnose.runner.connection import killed_by
from diagnose.runner.keeper import Keeper
from diagnose.runner.referee import Referee
from diagnose.runner.refusals import account_for
from diagnose.runner.spares import Spares
from diagnose.runner.warden import Warden
from diagnose.system.scratch import (
    decoy_folder,
    full_disk_message,
    is_full,
    refuses_writes,
    remove_folder,
    tells_of_full_disk,
)

_GRACE_SECONDS = 2.0
_IMPORT_SECONDS = 300.0
_MEMORY_SHARE = 0.8


class Supervisor:
    def __init__(self, scratch: Path, *, fork: bool) -> None:
        self.fork = fork
        self._scratch = scratch
        self._cache = hub_cache(scratch)
        self._warden = Warden(scratch)
        self._spares = Spares(self._warden)
        self._numbers = itertools.count()
        self._processes: list[psutil.Process] = []
        self._keepers: list[Keeper] = []
        self._starting = threading.Lock()

    def run(self, requests: Sequence[Request]) -> list[Reply]:
        # Short names, since the path of a worker's socket must fit in about a hundred bytes.
        folders = [self._scratch / f"run-{next(self._numbers)}" for _ in requests]
        try:
            with ThreadPoolExecutor(len(requests)) as watchers:  # They start after the forks, and end before the next.
                try:
                    self._start_all(requests, folders)
                    return list(watchers.map(self._see_through, self._processes, self._keepers, requests, folders))
                except BaseException:
                    for process in self._processes:
                        self._end(process)
                    raise
        except OSError as error:
            refusal = Stop("refused", f"this machine could not start the rehearsal ({error})")
            stop = self._no_room() if tells_of_full_disk(str(error)) else refusal
            return [Reply(Evidence(stop=stop)) for _ in requests]
        finally:
            for keeper in self._keepers:
                keeper.close()
            self._processes, self._keepers = [], []
            for folder in folders:
                remove_folder(folder)
                remove_folder(decoy_folder(self._scratch) / folder.name)
            with self._starting, suppress(OSError):
                self._prepare_next(requests)

    def shut_down(self) -> None:
        self._starting.acquire()  # Never released: nothing more may start.
        for process in (*self._processes, *self._spares.waiting):
            self._end(process)
        for keeper in self._keepers:
            keeper.close()

    def _start_all(self, requests: Sequence[Request], folders: Sequence[Path]) -> None:
        with self._starting:
            for request, folder in zip(requests, folders, strict=True):
                folder.mkdir()
                process, line = self._start(request, folder)
                self._processes.append(process)
                shadow = Shadow(folder / child.SHADOW_FOLDER, self._scratch, waits=False)
                referee = Referee(bounds_of(self._scratch), shadow, session=process.pid)
                self._keepers.append(Keeper(line, referee, self._cache))
            self._prepare_next(requests)

    def _prepare_next(self, requests: Sequence[Request]) -> None:
        """What comes next is most often the same again, with a fix or an edit."""
        if not self.fork and not requests[0].is_for_keras:
            self._spares.top_up(len(requests), busy=len(self._processes))

    def _start(self, request: Request, folder: Path) -> tuple[psutil.Process, socket.socket]:
        # The server's imports may bring in TensorFlow, ahead of the job's own choice of what `tf.keras` is.
        if not self.fork or (request.is_for_keras and "tensorflow" in request.imports):
            return self._spares.start(request, folder)
        ours, theirs = socket.socketpair()
        pid = os.fork()
        if pid == 0:
            os.setsid()
            self._warden.watch_this_fork()
            ours.close()
            child.run(request, folder, theirs.detach())
        theirs.close()
        return psutil.Process(pid), ours

    def _see_through(self, process: psutil.Process, keeper: Keeper, request: Request, folder: Path) -> Reply:
        keeper.start()
        status, limit = self._watch(process, request, folder)
        self._end(process)
        reply = self._collect(request, folder, status, limit)
        account_for(keeper.referee.refusals, reply.evidence)
        return reply

    def _end(self, process: psutil.Process) -> None:
        _kill(process)
        self._warden.forget(process.pid)

    def _no_room(self) -> Stop:
        return Stop("refused", full_disk_message(self._scratch))

    def _watch(self, process: psutil.Process, request: Request, folder: Path) -> tuple[int | None, Stop | None]:
        """Wait for the exit status. Also gives the limit that was passed, if any."""
        cap = request.ram_cap or available_bytes() * _MEMORY_SHARE / len(self._processes) + own_bytes_while_alive(
            process
        )
        deadline = time.monotonic() + _IMPORT_SECONDS
        importing, limit = True, None
        while limit is None:
            with suppress(psutil.TimeoutExpired):
                return process.wait(0.05), None
            if importing and (folder / REPLY_FILE).exists():  # The job's own time starts here.
                importing, deadline = False, time.monotonic() + request.timeout
            if time.monotonic() > deadline:
                limit = Stop("timeout", f"the job was still running after {request.timeout:g} s")
            elif is_full(folder):
                limit = self._no_room()
            elif own_bytes_while_alive(process) > cap:
                limit = Stop("memory", f"the job was killed for outgrowing the {format_size(cap)} that it may use here")
        with suppress(psutil.Error):
            process.terminate()  # It answers with where it was.
            process.wait(_GRACE_SECONDS if limit.kind == "timeout" else 0.2)
        return None, limit

    def _collect(self, request: Request, folder: Path, status: int | None, limit: Stop | None) -> Reply:
        reply = Reply(Evidence())
        with suppress(FileNotFoundError, ValueError):  # It was killed at its start, or could not write all of it.
            reply = decode(Reply, (folder / REPLY_FILE).read_bytes())
        evidence = reply.evidence
        evidence.output = _tail(folder / child.OUTPUT_FILE).replace(str(folder / child.SHADOW_FOLDER), "")
        if evidence.finished:
            return reply
        # Libraries word a failed write in too many ways, so the disk itself is asked too.
        said = reply.internal_error or (evidence.stop.message if evidence.stop else "")
        if tells_of_full_disk(said) or refuses_writes(folder):
            limit, reply.internal_error = self._no_room(), None
        if limit:
            limit.stack = evidence.stop.stack if evidence.stop else []
            evidence.stop = limit
        elif evidence.stop is None:
            evidence.stop = _sudden_end(status, _tail(folder / child.FAULT_FILE), request)
        return reply


def _kill(process: psutil.Process) -> None:
    family = [process]
    with suppress(psutil.Error):
        family += process.children(recursive=True)
    with suppress(OSError):
        os.killpg(process.pid, signal.SIGKILL)
    for member in family:
        with suppress(psutil.Error):
            member.kill()
    with suppress(psutil.Error):
        process.wait(_GRACE_SECONDS)
    deadline = time.monotonic() + _GRACE_SECONDS
    while _has_running_member(process.pid) and time.monotonic() < deadline:  # A kill takes a moment.
        time.sleep(0.01)


def _has_running_member(group: int) -> bool:
    for each in psutil.process_iter():
        with suppress(OSError, psutil.Error):
            if os.getpgid(each.pid) == group and each.status() != psutil.STATUS_ZOMBIE:
                return True
    return False


def _tail(path: Path, size: int = 8000) -> str:
    with suppress(OSError), open(path, "rb") as stream:
        stream.seek(max(0, path.stat().st_size - size))
        return stream.read().decode(errors="replace")
    return ""


def _sudden_end(status: int | None, fault: str, request: Request) -> Stop:
    if status is None or status >= 0:
        return Stop("exit", f"the job ended its own process with status {status}")
    frames = re.findall(r'File "(.+)", line (\d+)', fault)
    stack = [Site(file, int(line)) for path, line in reversed(frames) for file in request.code if path.endswith(file)]
    return Stop("signal", f"the job was {killed_by(-status)}", stack=stack)
