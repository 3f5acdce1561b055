"""Replaces files so that at any moment each is whole, old or new."""

import fcntl
import os
import signal
import stat
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from diagnose.system import SYSTEM

_LOCK_SECONDS = 10.0
_NAME_BYTES = 200


def replace_files(contents: Mapping[Path, bytes], last_look: Callable[[], None] = lambda: None) -> None:
    """The paths have no links in them. `last_look` may raise, and then nothing has changed."""
    with ExitStack() as stack:
        for folder in sorted({path.parent for path in contents}):
            stack.enter_context(_turn_in(folder))
        stack.enter_context(_uninterrupted())
        # All are written out first, so that a full disk cannot leave half of a fix in place.
        steps = [stack.enter_context(_staged(path, content)) for path, content in contents.items()]
        last_look()
        for put_in_place in steps:
            put_in_place()


@contextmanager
def written_aside(path: Path) -> Iterator[Path]:
    """For a file of our own that others may be reading: the one that is given takes its place at the end."""
    partial = path.with_name(f"{path.name}.{os.getpid()}-{threading.get_ident()}")
    yield partial
    os.replace(partial, path)


@contextmanager
def _turn_in(folder: Path) -> Iterator[None]:
    """Two checks take turns. If the disk has no locks, or another program keeps this one, the write goes ahead."""
    with ExitStack() as stack:
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            deadline = time.monotonic() + _LOCK_SECONDS
            while not _try_lock(descriptor) and time.monotonic() < deadline:
                time.sleep(0.01)
        yield


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """A request to stop takes effect afterwards, so that a fix in several files is never cut in two."""
    caught: list[int] = []
    stops = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    may_set = threading.current_thread() is threading.main_thread()
    before = {each: handler for each in stops if may_set and (handler := signal.getsignal(each)) is not None}
    for each in before:
        signal.signal(each, lambda number, _: caught.append(number))
    try:
        yield
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)
        for number in caught:
            signal.raise_signal(number)


@contextmanager
def _staged(path: Path, content: bytes) -> Iterator[Callable[[], None]]:
    """If the system allows, it has no name until the last moment. One that a kill leaves goes with the next write."""
    partial = path.with_name(f".{os.fsdecode(os.fsencode(path.name)[:_NAME_BYTES])}.diagnose-part")
    partial.unlink(missing_ok=True)
    unnamed = SYSTEM.open_unnamed(path.parent)

    def put_in_place() -> None:
        if unnamed is not None:
            SYSTEM.give_name(unnamed, partial)
        os.replace(partial, path)

    try:
        with open(partial, "xb") if unnamed is None else open(unnamed, "wb") as stream:
            _take_permissions(stream.fileno(), path)
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
            yield put_in_place
    finally:
        with suppress(OSError):
            partial.unlink()


def _take_permissions(descriptor: int, path: Path) -> None:
    with suppress(FileNotFoundError):
        old = path.stat()
        for owner in ((-1, old.st_gid), (old.st_uid, -1)):  # A member may give it the group, and only root the user.
            with suppress(OSError):
                os.fchown(descriptor, *owner)
        with suppress(PermissionError):  # Some mounts fix one mode for all files.
            os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
