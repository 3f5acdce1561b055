"""Waits until a file of a job is saved. A job has few files, so polling them is cheap and works on any mount."""

import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypeVar

from diagnose.jobs.job import Job
from diagnose.jobs.source import Generated

K = TypeVar("K")
Stamp = tuple[int, ...]

_POLL_SECONDS = 0.05
_ABSENT: Stamp = ()
_STALE: Stamp = (-1,)


def _stamp(path: Path) -> Stamp:
    try:
        status = path.stat()
    except OSError:
        return _ABSENT
    return status.st_mtime_ns, status.st_size, status.st_ino


class Watched:
    """The files of one input. None is dropped, since a broken script no longer names its modules."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._stamps = dict.fromkeys(paths, _STALE)

    def stamps(self) -> dict[Path, Stamp]:
        return {path: _stamp(path) for path in self._stamps}

    @property
    def has_changed(self) -> bool:
        return self.stamps() != self._stamps

    def settle(self) -> None:
        """Call before the files are read, so that a save during the check counts."""
        self._stamps = self.stamps()

    def add(self, job: Job) -> None:
        for source in job.sources.values():
            if source.path not in self._stamps and not isinstance(source, Generated):
                stamp = _stamp(source.path)
                try:
                    self._stamps[source.path] = stamp if source.path.read_bytes() == source.raw else _STALE
                except OSError:
                    self._stamps[source.path] = _STALE


def wait_for_saves(inputs: Mapping[K, Watched]) -> list[K]:
    """The inputs that changed, once they have come to rest: editors save in several steps."""
    before = None
    while True:
        now = {key: each.stamps() for key, each in inputs.items() if each.has_changed}
        if now and now == before:
            return list(now)
        before = now
        time.sleep(_POLL_SECONDS)
