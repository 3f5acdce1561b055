"""Sends Python's file operations into the shadow.

Wrappers redirect absolute paths. The audit hook, which nothing in Python gets past, does the copy-on-write and
refuses whatever would still land on a real file.
"""

import builtins
import fcntl
import io
import os
import shutil
import stat
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from diagnose.rehearsal.core import Hooks, Refused, Shadow
from diagnose.system import SYSTEM

if TYPE_CHECKING:
    from typing import Self

_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_READERS = ("stat", "access", "readlink")
_WRITERS = ("mkdir", "rmdir", "remove", "unlink", "chdir", "mkfifo", "mknod", "lchown", "truncate")
# Audit event: for each path that it changes, the positions of the path and of its folder descriptor.
_ENTRY_EVENTS = {
    "os.mkdir": ((0, 2),),
    "os.remove": ((0, 1),),
    "os.rename": ((0, 2), (1, 3)),
    "os.symlink": ((1, 2),),
    "os.link": ((1, 3),),
}
_CONTENT_EVENTS = {
    "os.rmdir": 1,
    "os.link": 2,
    "os.chmod": 2,
    "os.chown": 3,
    "os.utime": 3,
    "os.truncate": None,
    "os.chflags": None,
    "os.setxattr": None,
    "os.removexattr": None,
}


def redirected(shadow: Shadow, path: Any, write: bool, opening: bool = False) -> Any:
    """`path` as it was if it needs no redirection, so that callers keep their own types."""
    if shadow.busy or not isinstance(path, str | bytes | os.PathLike):
        return path
    text = os.fsdecode(path)
    target = shadow.mirrored(text) if write else shadow.substitute(text, opening) or shadow.for_reading(text)
    return path if target == text else os.fsencode(target) if isinstance(path, bytes) else target


def install(hooks: Hooks, shadow: Shadow) -> None:
    wrap = hooks.wrap
    originals = dict(vars(os))

    def redirecting(write: bool) -> Callable[..., Any]:
        def around(original: Any, *args: Any, **kwargs: Any) -> Any:
            if "path" in kwargs:
                args = (kwargs.pop("path"), *args)
            return original(*(redirected(shadow, path, write) for path in args[:1]), *args[1:], **kwargs)

        return around

    wrap(os, *_READERS)(redirecting(write=False))
    wrap(os, "listxattr", "getxattr", optional=True)(redirecting(write=False))  # Only Linux has extended attributes.
    writing = wrap(os, *_WRITERS)(redirecting(write=True))

    @wrap(os, "listdir")
    def listdir(original: Any, path: Any = os.curdir) -> Any:
        left_out = shadow.left_out(path)
        return [name for name in original(redirected(shadow, path, False)) if name not in left_out]

    @wrap(os, "chmod", "chown", "utime", "fchmod", "fchown")
    @wrap(os, "setxattr", "removexattr", optional=True)
    def by_descriptor(original: Any, *args: Any, **kwargs: Any) -> Any:
        """A file that is open only for reading may be the real one, so the change goes to its path."""
        if not args or not isinstance(args[0], int) or fcntl.fcntl(args[0], fcntl.F_GETFL) & _WRITE_FLAGS:
            return writing(original, *args, **kwargs)
        path = SYSTEM.path_of(args[0])
        if path is None or not os.path.exists(path):
            return None
        return getattr(os, original.__name__.removeprefix("f"))(path, *args[1:], **kwargs)

    @wrap(os, "rename", "replace", "link")
    def move(original: Any, src: Any, dst: Any, **kwargs: Any) -> Any:
        return original(redirected(shadow, src, True), redirected(shadow, dst, True), **kwargs)

    @wrap(os, "symlink")
    def symlink(original: Any, src: Any, dst: Any, *args: Any, **kwargs: Any) -> Any:
        return original(redirected(shadow, src, False), redirected(shadow, dst, True), *args, **kwargs)

    @wrap(os, "open")
    def open_descriptor(original: Any, path: Any, flags: int, *args: Any, **kwargs: Any) -> Any:
        write = bool(flags & _WRITE_FLAGS)
        if write and kwargs.get("dir_fd") is not None:  # The audit event of `open` leaves the descriptor out.
            path = _from_descriptor(os.fsdecode(path), kwargs.pop("dir_fd"))
        return original(redirected(shadow, path, write, opening=True), flags, *args, **kwargs)

    @wrap(builtins, "open")
    def open_file(original: Any, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        return original(redirected(shadow, file, not set(mode).isdisjoint("wax+"), opening=True), mode, *args, **kwargs)

    io.open = builtins.open

    @wrap(os, "lstat")
    def lstat(original: Any, path: Any, **kwargs: Any) -> Any:
        path = redirected(shadow, path, False)
        status = original(path, **kwargs)
        if not stat.S_ISLNK(status.st_mode) or shadow.busy or kwargs.get("dir_fd") is not None:
            return status
        target = shadow.stand_in_target(os.fsdecode(path))
        return originals["stat"](target) if target and os.path.exists(target) else status

    @wrap(os, "scandir")
    def scandir(original: Any, path: Any = os.curdir) -> Any:
        left_out, target = shadow.left_out(path), redirected(shadow, path, False)
        is_path = not shadow.busy and isinstance(target, str | os.PathLike)
        if not (left_out or (is_path and shadow.is_ours(os.path.abspath(target)))):
            return original(target)
        with original(target) as entries:
            kept = (entry for entry in entries if entry.name not in left_out)
            return _Listing([_Entry(shadow, entry, os.path.join(path, entry.name)) for entry in kept])

    @wrap(shutil, "rmtree")
    def rmtree(original: Any, path: Any, *args: Any, **kwargs: Any) -> None:
        if shadow.busy or not os.fspath(path):  # An empty path names nothing, not the working folder.
            return original(path, *args, **kwargs)  # type: ignore[no-any-return]
        path = _from_descriptor(os.fsdecode(path), kwargs.pop("dir_fd", None))
        entry = _checked(shadow, shadow.prepare_entry(shadow.mirrored(path)))
        with shadow.unguarded():  # The original follows no link, so it removes stand-ins and not their targets.
            if shadow.stand_in_target(entry) and os.path.isdir(entry):
                return os.unlink(entry)
            original(entry, *args, **kwargs)
        return None

    for supported in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        supported.update([getattr(os, name) for name, old in originals.items() if callable(old) and old in supported])
    sys.addaudithook(_audit_hook(shadow))


def _from_descriptor(path: str, descriptor: int | None) -> str:
    if descriptor is None or descriptor < 0 or os.path.isabs(path):
        return path
    if (folder := SYSTEM.path_of(descriptor)) is None:
        raise Refused(f"the guard cannot follow a write to {path} through a folder descriptor")
    return os.path.join(folder, path)


def _checked(shadow: Shadow, location: str) -> str:
    if shadow.is_ours(location) or shadow.is_system(location):
        return location
    raise Refused(f"the guard blocked a write to {location} that it could not redirect")


def prepare_write(shadow: Shadow, path: str, keep: bool) -> None:
    if not shadow.is_system(path):
        _checked(shadow, shadow.prepare_content(path, keep))


def _audit_hook(shadow: Shadow) -> Callable[[str, tuple[Any, ...]], None]:
    watched = {"open", "os.chdir", *_ENTRY_EVENTS, *_CONTENT_EVENTS}

    def hook(event: str, args: tuple[Any, ...]) -> None:
        if event not in watched or shadow.busy or isinstance(args[0], int):
            return
        if event == "open":
            if args[2] & _WRITE_FLAGS:
                prepare_write(shadow, os.fsdecode(args[0]), keep=not args[2] & os.O_TRUNC)
            return
        if event == "os.chdir":
            shadow.open_folder(os.fsdecode(args[0]))
        for path, descriptor in _ENTRY_EVENTS.get(event, ()):
            entry = _checked(shadow, shadow.prepare_entry(_from_descriptor(os.fsdecode(args[path]), args[descriptor])))
            if event in ("os.mkdir", "os.rename"):
                shadow.open_folder(entry)  # Native code is about to write into it.
        if event in _CONTENT_EVENTS:
            position = _CONTENT_EVENTS[event]
            prepare_write(shadow, _from_descriptor(os.fsdecode(args[0]), position and args[position]), keep=True)

    return hook


class _Entry:
    """A directory entry under the path that was asked for. A stand-in looks like what it stands for."""

    def __init__(self, shadow: Shadow, entry: os.DirEntry[str], path: str) -> None:
        self._entry = entry
        self._stands_in = entry.is_symlink() and shadow.stand_in_target(entry.path) is not None
        self.name, self.path, self.inode = entry.name, path, entry.inode

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._entry.is_dir(follow_symlinks=follow_symlinks or self._stands_in)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self._entry.is_file(follow_symlinks=follow_symlinks or self._stands_in)

    def is_symlink(self) -> bool:
        return self._entry.is_symlink() and not self._stands_in

    def is_junction(self) -> bool:
        return False

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return self._entry.stat(follow_symlinks=follow_symlinks or self._stands_in)

    def __fspath__(self) -> str:
        return self.path


class _Listing(Iterator[Any]):
    def __init__(self, entries: list[Any]) -> None:
        self._entries = iter(entries)

    def __next__(self) -> Any:
        return next(self._entries)

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())
