"""Imitates systems that offer less than this one, and listens on loopback for what gets past the guard."""

import ctypes
import errno
import os
import select
import socket
import struct
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, chdir

import pytest

from diagnose.system import seccomp
from diagnose.system.syscalls import this_architecture

only_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs seccomp")

_LANDLOCK = (444, 445, 446)
_NAMESPACES = {"x86_64": (165, 272, 308), "aarch64": (40, 97, 268)}  # mount, unshare and setns.
_PR_SET_SECCOMP, _PR_CAPBSET_DROP, _FILTER_MODE, _NEW_LISTENER = 22, 24, 2, 8
_CAP_SYS_PTRACE, _CAP_SYS_ADMIN = 19, 21


def has_landlock():
    is_portable = os.environ.get("DIAGNOSE_PORTABLE", "0") not in ("", "0")
    return sys.platform == "linux" and not is_portable and ctypes.CDLL(None).syscall(_LANDLOCK[0], None, 0, 1) >= 3


def _rules(system):
    install = this_architecture().numbers["seccomp"]
    no_namespaces = dict.fromkeys(_NAMESPACES[os.uname().machine], seccomp.fail(errno.EPERM))
    return (
        no_namespaces
        | {
            "container": dict.fromkeys(_LANDLOCK, seccomp.fail(errno.ENOSYS)),
            "spawned": dict.fromkeys(_LANDLOCK, seccomp.fail(errno.EPERM)),
            "no_listener": {install: seccomp.When(1, seccomp.HAS_ANY, _NEW_LISTENER, seccomp.fail(errno.EBUSY))},
            "nothing": dict.fromkeys((*_LANDLOCK, install), seccomp.fail(errno.ENOSYS)),
        }[system]
    )


def started_on(system, start):
    """Calls `start` in a thread of its own, since a filter binds only that thread and the processes that it starts."""
    if sys.platform != "linux":
        pytest.skip("needs seccomp")

    def restrict_and_start():
        def prctl(*arguments):
            return ctypes.CDLL(None).prctl(*map(ctypes.c_ulong, (*arguments, 0, 0, 0)))

        for capability in (_CAP_SYS_PTRACE, _CAP_SYS_ADMIN):
            prctl(_PR_CAPBSET_DROP, capability)  # It fails for a user who has none anyway.
        code = ctypes.create_string_buffer(seccomp.program(_rules(system), this_architecture()))
        header = ctypes.create_string_buffer(struct.pack("HP", len(code) // 8, ctypes.addressof(code)))
        seccomp.give_up_privileges()
        assert prctl(_PR_SET_SECCOMP, _FILTER_MODE, ctypes.addressof(header)) == 0
        return start()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(restrict_and_start).result()


class Listeners(ExitStack):
    """One for each way in which `guard_jobs.NATIVE_CONNECTIONS` tries to get out."""

    def __init__(self, folder):
        super().__init__()
        self._sockets, self.arguments = {}, [str(folder)]
        for name in ("tcp", "udp sendto", "udp connect", "udp sendmsg", "unix", "unix datagram"):
            kind = socket.SOCK_STREAM if name in ("tcp", "unix") else socket.SOCK_DGRAM
            family = socket.AF_UNIX if name.startswith("unix") else socket.AF_INET
            listener = self._sockets[name] = self.enter_context(socket.socket(family, kind))
            with chdir(folder):
                listener.bind(name if family == socket.AF_UNIX else ("127.0.0.1", 0))
            if kind == socket.SOCK_STREAM:
                listener.listen()
            if family == socket.AF_INET:
                self.arguments.append(str(listener.getsockname()[1]))
        self.names = list(self._sockets)

    def reached(self):
        ready = select.select(self._sockets.values(), [], [], 0)[0]
        return [name for name, listener in self._sockets.items() if listener in ready]
