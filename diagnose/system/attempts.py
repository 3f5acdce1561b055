"""Reads what a stopped system call is about to do, from the memory of its process and from /proc."""

import errno
import os
import socket
import struct
from collections.abc import Iterator
from ctypes import c_int
from dataclasses import replace

from diagnose.system import syscalls
from diagnose.system.confinement import (
    Attempt,
    Change,
    ConnectionAttempt,
    FileAttempt,
    ListenAttempt,
    ProgramAttempt,
    SignalAttempt,
)
from diagnose.system.syscalls import Operand

_AT_FDCWD, _PATH_MAX, _MAX_LINKS, _MAX_ADDRESS = -100, 4096, 40, 128
_MESSAGE_HEADER_BYTES, _MAX_MESSAGES = 64, 1024  # Of `struct mmsghdr`, and in one `sendmmsg`.


def read_memory(pid: int, address: int, size: int) -> bytes:
    """It may be cut short by the end of a mapping."""
    memory = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
    try:
        return os.pread(memory, size, address)
    finally:
        os.close(memory)


class Call:
    def __init__(self, name: str, thread: int, arguments: tuple[int, ...]) -> None:
        self._name, self._thread, self._arguments = name, thread, arguments

    def attempts(self) -> Iterator[Attempt]:
        name, arguments = self._name, self._arguments
        if name in syscalls.OPENS:
            operand, flags = syscalls.OPENS[name]
            yield self._opening(operand, arguments[flags])
        elif name in syscalls.FILE_CHANGES:
            for change, operand in syscalls.FILE_CHANGES[name]:
                yield self._file(change, self._path(operand), operand.follows)
        elif name in syscalls.METADATA_CHANGES:
            operand = syscalls.METADATA_CHANGES[name]
            follow = operand.follows_link(arguments) or not self._text(operand)  # A descriptor is a link in /proc.
            yield self._file(Change.METADATA, self._path(operand), follow)
        elif name in syscalls.PROGRAMS:
            yield ProgramAttempt(self._locate(self._path(syscalls.PROGRAMS[name]), follow=True))
        elif name == "kill":
            yield SignalAttempt(self._integer(0))
        elif name == "listen":
            yield ListenAttempt(self._process(), self._integer(0))
        else:
            yield from filter(None, (self._reaching(address) for address in self._addresses()))

    def _integer(self, position: int) -> int:
        return c_int(self._arguments[position]).value

    def _process(self) -> int:
        with open(f"/proc/{self._thread}/status", "rb") as status:
            return next(int(line.split()[1]) for line in status if line.startswith(b"Tgid:"))

    def _opening(self, operand: Operand, flags: int) -> FileAttempt:
        path = self._path(operand)
        if flags & os.O_CREAT and flags & os.O_EXCL:
            return self._file(Change.CREATE, path, follow=False)
        change = Change.OVERWRITE if flags & os.O_TRUNC else Change.EDIT
        return replace(self._file(change, path, follow=True), may_create=bool(flags & os.O_CREAT))

    def _file(self, change: Change, path: str, follow: bool) -> FileAttempt:
        may_create = change in (Change.CREATE, Change.REPLACE, Change.OVERWRITE)
        return FileAttempt(change, path, lambda: self._locate(path, follow), may_create)

    def _text(self, operand: Operand) -> str:
        if operand.path is None or not self._arguments[operand.path]:
            return ""
        return os.fsdecode(read_memory(self._thread, self._arguments[operand.path], _PATH_MAX).partition(b"\0")[0])

    def _path(self, operand: Operand) -> str:
        descriptor = _AT_FDCWD if operand.descriptor is None else self._integer(operand.descriptor)
        return self._absolute(self._text(operand), descriptor)

    def _absolute(self, path: str, descriptor: int = _AT_FDCWD) -> str:
        if os.path.isabs(path):
            return path
        if not path and descriptor == _AT_FDCWD:
            raise FileNotFoundError(errno.ENOENT, "an empty path")
        start = f"/proc/{self._thread}/" + ("cwd" if descriptor == _AT_FDCWD else f"fd/{descriptor}")
        return os.path.join(os.readlink(start), path) if path else start

    def _locate(self, path: str, follow: bool) -> str:
        """As `realpath`, but /proc/self is the caller. A pipe or the like stays under its name in /proc."""
        pending, located, links = _names(path), "", 0
        while pending:
            name = pending.pop()
            if name == os.pardir:
                located = located.rpartition("/")[0]
                continue
            if located == "/proc" and name in ("self", "thread-self"):
                name = str(self._thread)
            entry = f"{located}/{name}"
            target = _link_target(entry) if pending or follow or path.endswith("/") else None
            if target is None:
                located = entry
                continue
            if (links := links + 1) > _MAX_LINKS:
                raise OSError(errno.ELOOP, "too many links")
            located = "" if os.path.isabs(target) else located
            pending += _names(target)
        return located or "/"

    def _addresses(self) -> Iterator[bytes]:
        arguments = self._arguments
        if self._name in ("connect", "bind"):
            places = [(arguments[1], self._integer(2))]
        elif self._name == "sendto":
            places = [(arguments[4], self._integer(5))]
        else:
            count = min(self._integer(2), _MAX_MESSAGES) if self._name == "sendmmsg" else 1
            headers = read_memory(self._thread, arguments[1], count * _MESSAGE_HEADER_BYTES)
            places = [struct.unpack_from("=Qi", headers, n * _MESSAGE_HEADER_BYTES) for n in range(count)]
        for pointer, size in places:
            if pointer and size > 0:
                yield read_memory(self._thread, pointer, min(size, _MAX_ADDRESS))

    def _reaching(self, address: bytes) -> Attempt | None:
        family, rest = int.from_bytes(address[:2], "little"), address[2:]
        if family == socket.AF_UNIX and rest[:1] not in (b"", b"\0"):
            path = self._absolute(os.fsdecode(rest.partition(b"\0")[0]))
            if self._name == "bind":
                return self._file(Change.CREATE, path, follow=False)
            return ConnectionAttempt(self._locate(path, follow=True))
        if self._name == "bind" or family in (socket.AF_UNSPEC, socket.AF_NETLINK):  # Netlink asks only the kernel.
            return None
        if family == socket.AF_UNIX:
            return ConnectionAttempt(os.fsdecode(rest.replace(b"\0", b"@")))
        if family in (socket.AF_INET, socket.AF_INET6):
            host = rest[2:6] if family == socket.AF_INET else rest[6:22]
            return ConnectionAttempt(socket.inet_ntop(family, host), int.from_bytes(rest[:2], "big"))
        return ConnectionAttempt(f"an address of family {family}")


def _names(path: str) -> list[str]:
    """The last comes first."""
    return [name for name in reversed(path.split("/")) if name not in ("", os.curdir)]


def _link_target(entry: str) -> str | None:
    try:
        target = os.readlink(entry)
    except OSError as error:
        if error.errno in (errno.EINVAL, errno.ENOENT, errno.ENOTDIR):
            return None
        raise
    has_no_path = entry.startswith("/proc/") and target.startswith(("/memfd:", "pipe:", "socket:", "anon_inode:"))
    return None if has_no_path else target
