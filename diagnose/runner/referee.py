"""Decides on each call that the kernel has stopped, and remembers what it refused."""

import errno
import ipaddress
import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import psutil

from diagnose.rehearsal.core.shadow import Shadow
from diagnose.system.confinement import (
    SHARED_MEMORY,
    Attempt,
    Bounds,
    Change,
    ConnectionAttempt,
    FileAttempt,
    ListenAttempt,
    ProgramAttempt,
    SignalAttempt,
)

_DNS_PORT = 53
_MAX_REFUSALS = 4  # Besides the latest.
_OF_A_PROCESS = re.compile(r"/proc/(\d+)/")
# The C library asks these who a user is, where accounts come from a directory.
_ACCOUNT_SERVICES = re.compile(r"/run/(systemd/userdb|nslcd|samba/winbindd)/|/var/lib/sss/pipes/nss$")
# Libraries try these in passing and do without them, so their refusal explains no failure.
_IN_PASSING = re.compile(r"/nscd/|/dev/log$|/systemd/journal/|/uuidd/|/libuuid/|/__pycache__|/\.nv\b|[/ ]nvidia")


class Referee:
    def __init__(self, bounds: Bounds, shadow: Shadow, session: int) -> None:
        self.refusals: list[str] = []  # The latest comes last.
        self._bounds, self._shadow, self._session = bounds, shadow, session
        self._shared_memory: set[str] = set()
        self._listeners: set[ListenAttempt] = set()

    def judge(self, attempt: Attempt) -> int | None:
        match attempt:
            case FileAttempt():
                return self._judge_file(attempt)
            case ConnectionAttempt():
                return self._judge_connection(attempt)
            case ProgramAttempt(path) if path not in self._bounds.programs:
                return self._refuse(f"the start of {os.path.basename(path)}") if os.path.exists(path) else errno.ENOENT
            case SignalAttempt(pid) if pid != 0 and (pid == -1 or os.getsid(abs(pid)) != self._session):
                return self._refuse("a signal to another process")
            case ListenAttempt():
                self._listeners.add(attempt)
        return None

    def remove_shared_memory(self) -> None:
        """A job that is killed cannot do so itself."""
        for path in self._shared_memory:
            with suppress(OSError):
                (os.rmdir if os.path.isdir(path) and not os.path.islink(path) else os.unlink)(path)

    def _refuse(self, what: str) -> int:
        if not _IN_PASSING.search(what):
            self.refusals = [*(each for each in self.refusals[-_MAX_REFUSALS:] if each != what), what]
        return errno.EACCES

    def _judge_file(self, attempt: FileAttempt) -> int | None:
        change, place = attempt.change, attempt.locate()
        if self._shadow.is_ours(place) or self._is_transient(attempt, place):
            return None
        if not attempt.may_create and not os.path.lexists(place):
            return errno.ENOENT
        if change is Change.METADATA:
            return 0  # Little depends on a mode or a time, so the job can go on.
        if change is Change.CREATE and os.path.lexists(place):
            return errno.EEXIST
        if self._shadow.is_ours(attempt.path):  # It leads through a stand-in, which a copy can replace.
            if change in (Change.EDIT, Change.OVERWRITE):
                self._shadow.prepare_content(attempt.path, keep=change is Change.EDIT)
            else:
                self._shadow.prepare_entry(attempt.path)
            if self._shadow.is_ours(attempt.locate()):
                return None
        return self._refuse(f"a write to {place}")

    def _is_transient(self, attempt: FileAttempt, place: str) -> bool:
        """Whether it is the job's own shared memory or process, or a device such as /dev/null."""
        if os.path.dirname(place) == SHARED_MEMORY:
            if attempt.may_create and not os.path.lexists(place):
                self._shared_memory.add(place)
            return place.removesuffix(" (deleted)") in self._shared_memory
        if process := _OF_A_PROCESS.match(place):
            return os.getsid(int(process[1])) == self._session
        is_write = attempt.change in (Change.EDIT, Change.OVERWRITE)
        return is_write and place.startswith("/dev/") and os.path.exists(place) and stat.S_ISCHR(os.stat(place).st_mode)

    def _judge_connection(self, attempt: ConnectionAttempt) -> int | None:
        host, port = attempt.host, attempt.port
        if self._shadow.is_ours(host) or _ACCOUNT_SERVICES.search(host):
            return None
        if any(_receives(address, attempt) for address in self._own_addresses()):
            return None
        if port == 0:  # The C library only asks for a route.
            return errno.EACCES
        if port == _DNS_PORT:
            # The store of `torch.distributed` looks up its own address, only to name it in its log.
            runs_store = any(not isinstance(address, str) for address in self._own_addresses())
            return errno.EACCES if runs_store else self._refuse("the look-up of a host name")
        return self._refuse(f"a connection to {host}" + (f", port {port}" if port else ""))

    def _own_addresses(self) -> Iterator[Any]:
        """Those on which the job itself still listens."""
        for listener in self._listeners:
            with suppress(psutil.Error):
                sockets = _sockets_of(psutil.Process(listener.pid))
                yield from (each.laddr for each in sockets if each.fd == listener.descriptor and not each.raddr)


def _sockets_of(process: psutil.Process) -> Any:
    return (getattr(process, "net_connections", None) or process.connections)("all")  # psutil 6 renamed it.


def _receives(listening: Any, attempt: ConnectionAttempt) -> bool:
    if attempt.port is None or isinstance(listening, str):
        return attempt.host.startswith("@") and listening == attempt.host
    bound, target = (ipaddress.ip_address(each.removeprefix("::ffff:")) for each in (listening.ip, attempt.host))
    return listening.port == attempt.port and (bound == target or (bound.is_unspecified and target.is_loopback))
