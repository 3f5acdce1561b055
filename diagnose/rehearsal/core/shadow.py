"""A copy-on-write view of the file system, made of symbolic links.

The shadow root stands for `/`. An entry in it is either a *stand-in*, a link to the user's real file or folder,
or the job's own. Before anything is written, the stand-ins on the way are replaced: a folder by a folder of
stand-ins, a file by a copy. Native code reads through the links like any other.
"""

import fcntl
import mmap
import os
import shutil
import stat
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from diagnose.system import SYSTEM

_SYSTEM_FOLDERS = ("/dev/", "/proc/", "/sys/")


class Shadow:
    def __init__(self, root: os.PathLike[str], scratch: os.PathLike[str], waits: bool = True) -> None:
        """One that acts for a suspended process of the job must not wait for its turn, which that process may hold."""
        self.root = os.fspath(root)
        self.scratch = os.fspath(scratch)
        # Gets a path that is read, and whether it is opened. May name a file to read in its place.
        self.substitute: Callable[[str, bool], str | None] = lambda path, opening: None
        self.left_out: Callable[[object], set[str]] = lambda folder: set()  # The names that its listings lack.
        self._changed: set[str] = set()
        self._above_changed: set[str] = set()
        # Forked workers tell one another what they changed: in a file, whose length is in memory that they share.
        self._journal, self._journal_length, self._journal_read = f"{self.root}.changed", mmap.mmap(-1, 8), 0
        self._thread = threading.local()
        self._lock = threading.RLock()
        self._needs_turn = waits

    @property
    def busy(self) -> bool:
        """Our own file operations pass the guard untouched."""
        return getattr(self._thread, "busy", False)

    @contextmanager
    def unguarded(self) -> Iterator[None]:
        with self._lock:
            before, self._thread.busy = self.busy, True
            try:
                yield
            finally:
                self._thread.busy = before

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """A job's workers share the shadow, and often write to the same folder at the same moment."""
        with self.unguarded():
            if not self._needs_turn:
                yield
                return
            lock = os.open(os.path.dirname(self.root), os.O_RDONLY)
            try:
                with suppress(OSError):  # Some disks have no locks.
                    fcntl.flock(lock, fcntl.LOCK_EX)
                self._needs_turn = False
                yield
            finally:
                self._needs_turn = True
                with suppress(OSError):  # Closing is not enough if another thread has forked meanwhile.
                    fcntl.flock(lock, fcntl.LOCK_UN)
                os.close(lock)

    def _draft(self) -> str:
        """Where an entry is made before it takes a stand-in's place, so that no reader finds it half made."""
        return f"{self.root}.draft-{os.getpid()}-{threading.get_native_id()}"

    def is_ours(self, path: str) -> bool:
        return (path + os.sep).startswith(self.scratch + os.sep)

    def is_system(self, path: str) -> bool:
        return path.startswith(_SYSTEM_FOLDERS) and not path.startswith("/dev/shm/")

    def mirrored(self, path: str) -> str:
        """Where an absolute path lies in the shadow. Relative ones already point into it."""
        if not os.path.isabs(path) or self.is_ours(path) or self.is_system(path):
            return path
        return self.root + path

    def real(self, path: str) -> str:
        return path.removeprefix(self.root) or os.sep if path.startswith(self.root) else path

    def for_reading(self, path: str) -> str:
        """An absolute path is redirected only if the job changed something at, above or below it."""
        if int.from_bytes(self._journal_length[:], "big") > self._journal_read:
            self._read_journal()
        if not self._changed or not os.path.isabs(path) or self.is_ours(path):
            return path
        current = os.path.normpath(path)
        if current in self._above_changed:
            return self.mirrored(path)
        while current not in self._changed:
            current, name = os.path.split(current)
            if not name:
                return path
        return self.mirrored(path)

    def was_written(self, path: str) -> bool:
        """Whether this is a file that the job itself made."""
        with self.unguarded():
            location = os.path.realpath(self.for_reading(path))
            return location.startswith(self.root + os.sep) and os.path.isfile(location)

    def stand_in_target(self, path: str) -> str | None:
        """What `path` stands in for, if it is a stand-in."""
        with self.unguarded():
            if not os.path.islink(path):
                return None
            folder = os.path.realpath(os.path.dirname(path))
            target = os.path.join(folder, os.readlink(path))
            return target if self.is_ours(folder) and not self.is_ours(os.path.normpath(target)) else None

    def open_folder(self, path: str) -> str:
        """Make every folder on the way to `path` the job's own. Returns the path without links."""
        with self._turn():
            path = os.path.join(os.getcwd(), path) if not os.path.isabs(path) else path
            if not self.is_ours(path):
                return os.path.realpath(path)
            if not os.path.isdir(self.root):
                self._populate(self.root, os.sep)
            current = self.scratch
            for name in path[len(self.scratch) :].split(os.sep):
                if name == os.pardir and current == self.root:
                    continue
                parent, current = current, os.path.normpath(os.path.join(current, name))
                if not os.path.lexists(current) and _is_hidden(self.real(parent), name):
                    os.symlink(self.real(current), current)
                if os.path.islink(current):
                    current = self._open_link(current)
            return current

    def _open_link(self, link: str) -> str:
        target = self.stand_in_target(link)
        if not os.path.isdir(link):
            return link
        if target is None:
            return self.open_folder(os.path.join(os.path.dirname(link), os.readlink(link)))
        self._populate(draft := self._draft(), target)
        SYSTEM.replace_link(link, draft)
        return link

    def _populate(self, folder: str, real: str) -> None:
        os.mkdir(folder)
        try:
            names = os.listdir(real)
        except PermissionError:
            names = []  # Shared home folders can often be entered but not listed. See `open_folder`.
        for name in names:
            os.symlink(os.path.join(real, name), os.path.join(folder, name))

    def prepare_entry(self, path: str) -> str:
        """Before `path` is created, renamed or removed. Returns where that really happens."""
        folder, name = os.path.split(path.rstrip(os.sep))
        if name in (os.curdir, os.pardir):
            return self.open_folder(path)
        entry = os.path.join(self.open_folder(folder), name)
        if entry.startswith(self.root + os.sep) and self.real(entry) not in self._changed:
            with self._turn(), open(self._journal, "ab", buffering=0) as journal:
                journal.write(os.fsencode(self.real(entry)) + b"\0")
                self._journal_length[:] = journal.tell().to_bytes(8, "big")
            self._read_journal()
        return entry

    def _read_journal(self) -> None:
        with self._turn(), open(self._journal, "rb") as journal:
            journal.seek(self._journal_read)
            *paths, unfinished = journal.read().split(b"\0")
            self._journal_read = journal.tell() - len(unfinished)
            for changed in map(os.fsdecode, paths):
                self._changed.add(changed)
                while (changed := os.path.dirname(changed)) not in self._above_changed:
                    self._above_changed.add(changed)

    def prepare_content(self, path: str, keep: bool) -> str:
        """Before what `path` holds is changed. With `keep`, the old content is copied first."""
        with self._turn():
            entry = self.prepare_entry(path)
            for _ in range(40):  # The kernel's own limit on a chain of links.
                if not os.path.islink(entry) or not self.is_ours(entry):
                    break
                target = self.stand_in_target(entry)
                if target is None:
                    entry = self.prepare_entry(os.path.join(os.path.dirname(entry), os.readlink(entry)))
                elif os.path.isdir(entry):
                    return self.open_folder(entry)
                else:
                    self._copy_up(entry, target, keep)
            return os.path.realpath(entry)

    def _copy_up(self, entry: str, target: str, keep: bool) -> None:
        if os.path.isfile(target):
            draft = shutil.copyfile(target if keep else os.devnull, self._draft())
            os.chmod(draft, stat.S_IMODE(os.stat(target).st_mode) | stat.S_IWUSR)
            os.replace(draft, entry)
        else:
            os.unlink(entry)


def _is_hidden(folder: str, name: str) -> bool:
    return not os.access(folder, os.R_OK) and os.path.exists(os.path.join(folder, name))
