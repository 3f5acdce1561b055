"""Tells the job's own code from its libraries', and says where the job is."""

import inspect
import os
import sys
import weakref
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any

from diagnose.records.evidence import Built, Site
from diagnose.rehearsal.core.files import JobFiles
from diagnose.system.ownership import is_library_file


class JobCode:
    def __init__(self, files: JobFiles, libraries: Sequence[str] = ()) -> None:
        self.files = files
        self.loop_spans: list[tuple[str, int, int]] = []
        self.loops_with_exit: set[Site] = set()
        self.start_method: str | None = None  # Of multiprocessing, if the job has chosen one.
        self._libraries = libraries
        self._user_files: dict[str, str | None] = {}
        self._built: dict[int, tuple[weakref.ref[Any], Built]] = {}

    def user_file(self, filename: str) -> str | None:
        """The real path of a file of the user's own code, or None for a library's."""
        if filename not in self._user_files:
            shadow = self.files.shadow
            path = shadow.real(filename)
            is_foreign = not os.path.isabs(path) or shadow.is_ours(path) or is_library_file(path, self._libraries)
            self._user_files[filename] = path if path in self.files.texts or not is_foreign else None
        return self._user_files[filename]

    def is_beside_job(self, filename: str) -> bool:
        """The user's own `evaluate.py` is not the library of that name."""
        return filename.startswith(self.files.shadow.root + os.sep)

    def frames(self, frame: FrameType | None = None) -> Iterator[tuple[Site, FrameType]]:
        """The user's frames, innermost first."""
        frame = frame or sys._getframe(1)
        while frame:
            if file := self.user_file(frame.f_code.co_filename):
                yield Site(file, frame.f_lineno or 1), frame
            frame = frame.f_back

    def called_by_user(self, through: tuple[str, ...] = ()) -> bool:
        """Whether the job itself called the hooked function that asks, at most `through` these packages."""
        return self.user_file(_caller(through).f_code.co_filename) is not None

    def calling_package(self, through: tuple[str, ...] = ()) -> str:
        return _package_of(_caller(through))

    def stack(self, frame: FrameType | None = None) -> list[Site]:
        return [site for site, _ in self.frames(frame)][::-1]

    def site(self) -> Site | None:
        return next((site for site, _ in self.frames()), None)

    def built(self, instance: object) -> Built:
        """Call while `instance` is being made. Constructors of the user's own subclasses are passed over."""
        sites = (site for site, frame in self.frames() if frame.f_locals.get("self") is not instance)
        return Built(type(instance).__name__, next(sites, None))

    def remember(self, instance: object, built: Built | None = None) -> None:
        """It is kept outside the instance, which the job may pickle or print."""
        self._built[id(instance)] = weakref.ref(instance), built or self.built(instance)

    def recall(self, instance: object) -> Built:
        known = self._built.get(id(instance))
        name = getattr(instance, "__name__", type(instance).__name__)
        return known[1] if known and known[0]() is instance else Built(name)

    def function_site(self, function: Any) -> Site | None:
        """Where the user defined a function, method, partial or callable object."""
        function = inspect.unwrap(getattr(function, "func", function))
        code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
        file = self.user_file(code.co_filename) if code else None
        return Site(file, code.co_firstlineno) if code and file else None

    def innermost_loop(self, site: Site) -> int | None:
        """The first line of the innermost loop of the job's around a line."""
        around = (first for file, first, last in self.loop_spans if file == site.file and first <= site.line <= last)
        return max(around, default=None)


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]


def _caller(through: tuple[str, ...]) -> FrameType:
    frame = sys._getframe(3)  # Past the hook that asks, which may lie in another package.
    while frame.f_back and _package_of(frame) in ("diagnose", *through):
        frame = frame.f_back
    return frame
