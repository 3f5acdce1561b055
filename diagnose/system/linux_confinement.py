"""Linux. Seccomp stops each call that could change something, and asks a judge in another process.

Where there can be no such listener, a fixed filter refuses connections, and Landlock has to guard the files alone.
"""

import ctypes
import errno
import fcntl
import os
import select
import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from diagnose.system import landlock, seccomp, syscalls
from diagnose.system.attempts import Call, read_memory
from diagnose.system.confinement import SHARED_MEMORY, Bounds, Confinement, Ruling
from diagnose.system.seccomp import ALLOW, ASK, EQUALS, HAS_ANY, Rule, When, fail

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_REFUSE, _PRETEND = fail(errno.EACCES), fail(0)
_FAST_OPEN = 0x20000000  # A send that connects.
# These mean nothing to a sender. They mark the message that hands the listener over, which nobody could yet answer for.
_HANDING_OVER = socket.MSG_PEEK | socket.MSG_WAITALL
_PROOF = b"readable"

_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_QUESTION, _ANSWER = struct.Struct("=QIIiIQ6Q"), struct.Struct("=QqiI")
_GO_ON = _WAKE_ON_THIS_CORE = 1

_ALWAYS: dict[str, Rule] = {
    # A filter cannot see what these do. Callers know them to be absent on many systems.
    **dict.fromkeys(("io_uring_setup", "openat2", "open_by_handle_at"), fail(errno.ENOSYS)),
    **dict.fromkeys(("setsid", "setpgid"), _PRETEND),  # All stay in the group that is killed at the end.
}


def _metadata_rules(action: int) -> dict[str, Rule]:
    ioctl: Rule = ALLOW
    for request in syscalls.METADATA_IOCTLS:
        ioctl = When(1, EQUALS, request, action, ioctl)
    return {**dict.fromkeys(syscalls.METADATA_CHANGES, action), "ioctl": ioctl}


ASKING_RULES: dict[str, Rule] = {
    **{name: When(flags, HAS_ANY, _WRITING, ASK) for name, (_, flags) in syscalls.OPENS.items()},
    **dict.fromkeys((*syscalls.FILE_CHANGES, *syscalls.PROGRAMS, "connect", "bind", "listen", "sendmmsg"), ASK),
    **_metadata_rules(ASK),
    "sendto": When(5, EQUALS, 0, ALLOW, ASK),  # Without an address, it goes where the socket is connected.
    "sendmsg": When(2, EQUALS, _HANDING_OVER, ALLOW, ASK),
    "kill": When(1, EQUALS, 0, ALLOW, ASK),
    **_ALWAYS,
}
FIXED_RULES: dict[str, Rule] = {
    "connect": _REFUSE,
    # Only a stream needs `connect` to reach anyone. The mask has the bits that every other type of socket sets.
    "socket": When(0, EQUALS, socket.AF_NETLINK, ALLOW, When(1, HAS_ANY, 0b1110, _REFUSE)),
    **{name: When(flags, HAS_ANY, _FAST_OPEN, _REFUSE) for name, flags in syscalls.SEND_FLAGS.items()},
    **_metadata_rules(_PRETEND),  # Landlock does not cover these.
    **_ALWAYS,
}


class LinuxConfinement(Confinement):
    def __init__(self, uses_landlock: bool) -> None:
        self._uses_landlock = uses_landlock
        with suppress(OSError):
            _loaders()  # The server gets here too, so its forks need not look again.

    def confine(self, bounds: Bounds, reach_judge: Callable[[], socket.socket]) -> None:
        try:
            with reach_judge() as channel:
                _hand_over_listener(channel)
        except OSError:
            with suppress(OSError):
                seccomp.install(FIXED_RULES)
            if _shared_memory_holds_data():
                return  # Landlock would have to leave all of that folder open.
        if self._uses_landlock:
            with suppress(OSError):
                landlock.restrict([bounds.folder, "/dev"], [*bounds.programs, *_loaders()])

    def serve(self, channel: socket.socket, judge: Ruling, stop: int) -> None:
        pid, address = map(int, channel.recv(64).split())
        channel.sendall(read_memory(pid, address, len(_PROOF)))
        for listener in socket.recv_fds(channel, 1, 1)[1]:
            try:
                _answer_all(listener, judge, stop)
            finally:
                os.close(listener)  # Every call that would be asked about fails from here on.


def _hand_over_listener(channel: socket.socket) -> None:
    proof = ctypes.create_string_buffer(_PROOF)
    channel.sendall(b"%d %d" % (os.getpid(), ctypes.addressof(proof)))
    if channel.recv(len(_PROOF)) != _PROOF:
        raise PermissionError("the judge cannot read this process's memory")
    try:
        listener = seccomp.install(ASKING_RULES, seccomp.WITH_LISTENER | seccomp.WAIT_KILLABLY)
    except OSError:
        listener = seccomp.install(ASKING_RULES, seccomp.WITH_LISTENER)
    channel.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", listener))], _HANDING_OVER)
    os.close(listener)


def _answer_all(listener: int, judge: Ruling, stop: int) -> None:
    names = {number: name for name, number in syscalls.this_architecture().numbers.items()}
    with suppress(OSError):  # From Linux 6.6 on, and only for speed.
        fcntl.ioctl(listener, _SET_FLAGS, _WAKE_ON_THIS_CORE)
    waiting = select.poll()
    waiting.register(listener, select.POLLIN)
    waiting.register(stop, select.POLLIN)
    while waiting.poll() == [(listener, select.POLLIN)]:
        with suppress(FileNotFoundError, InterruptedError):  # The caller was interrupted or killed meanwhile.
            question = bytearray(_QUESTION.size)
            fcntl.ioctl(listener, _RECEIVE, question)
            identity, thread, _, number, _, _, *arguments = _QUESTION.unpack(question)
            error = _verdict(Call(names[number], thread, tuple(arguments)), judge)
            answer = _ANSWER.pack(identity, 0, -(error or 0), _GO_ON if error is None else 0)
            fcntl.ioctl(listener, _SEND, bytearray(answer))


def _verdict(call: Call, judge: Ruling) -> int | None:
    """What cannot be understood does not happen."""
    try:
        return next((error for error in map(judge, call.attempts()) if error is not None), None)
    except OSError as error:
        return error.errno or errno.EACCES
    except (ValueError, OverflowError, struct.error):
        return errno.EINVAL


@cache
def _loaders() -> list[str]:
    """The kernel starts a program's dynamic loader too."""
    with open("/proc/self/maps", "rb") as mappings:
        paths = {os.fsdecode(line.split(None, 5)[-1].strip()) for line in mappings if b"/ld-" in line}
    return sorted(paths)


def _shared_memory_holds_data() -> bool:
    """People keep data sets there for speed. Semaphores and blocks of memory are no folders, and have no suffix."""
    with suppress(OSError), os.scandir(SHARED_MEMORY) as entries:
        return any(entry.is_dir() or "." in entry.name.removeprefix("sem.") for entry in entries)
    return False
