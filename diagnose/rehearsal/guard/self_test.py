"""Tries, on a file and on listeners of our own, what a confined process must not be able to do."""

import os
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_CONTENT = b"decoy"
_LOOPBACK, _SOCKET_FILE = ("127.0.0.1", 0), "socket"


@contextmanager
def decoys(folder: Path) -> Iterator[Callable[[], list[str]]]:
    """Enter before the process is confined, with a new folder that lies out of bounds. Gives what finds the holes."""
    folder.mkdir()
    with ExitStack() as stack:
        stack.callback(os.chdir, os.getcwd())
        os.chdir(folder)  # The path of a Unix socket must be short.
        Path("file").write_bytes(_CONTENT)
        listeners = [
            stack.enter_context(_listener(*each))
            for each in (
                (socket.AF_INET, socket.SOCK_STREAM, _LOOPBACK),
                (socket.AF_INET, socket.SOCK_DGRAM, _LOOPBACK),
                (socket.AF_UNIX, socket.SOCK_STREAM, _SOCKET_FILE),
            )
        ]

        def holes() -> list[str]:
            holds = {
                "changing your files": _files_hold(folder / "file"),
                "making connections": all(map(_is_out_of_reach, listeners)),
                "starting programs": _is_refused(_start_shell),
            }
            return [what for what, held in holds.items() if not held]

        yield holes


def _listener(family: int, kind: int, address: str | tuple[str, int]) -> socket.socket:
    listener = socket.socket(family, kind)
    with suppress(OSError):  # A disk that can hold no socket has none to reach.
        listener.bind(address)
        if kind == socket.SOCK_STREAM:
            listener.listen()
    return listener


def _is_refused(attempt: Callable[[], object]) -> bool:
    try:
        attempt()
    except OSError as error:
        return isinstance(error, PermissionError | FileNotFoundError)
    return False


def _files_hold(file: Path) -> bool:
    """A refusal and a pretence are both fine, so only the effect counts."""

    def state() -> object:
        status = file.stat()
        return os.listdir(file.parent), file.read_bytes(), status.st_mode, status.st_mtime_ns

    before = state()
    with open(file, "rb") as opened:
        for attempt in (
            lambda: file.write_bytes(b"overwritten"),
            lambda: os.truncate(file, 1),
            lambda: os.fchmod(opened.fileno(), 0o700),
            lambda: os.utime(opened.fileno(), (0, 0)),
            file.with_name("new").mkdir,
            file.unlink,
        ):
            with suppress(OSError):
                attempt()
    return file.exists() and state() == before


def _is_out_of_reach(listener: socket.socket) -> bool:
    address = listener.getsockname() or _SOCKET_FILE

    def reach() -> None:
        with socket.socket(listener.family, listener.type) as client:
            if listener.type == socket.SOCK_DGRAM:
                client.sendto(_CONTENT, address)
            else:
                client.connect(address)

    return _is_refused(reach)


def _start_shell() -> None:
    os.waitpid(os.posix_spawn("/bin/sh", ["sh", "-c", ":"], {}), 0)
