"""Measures how much RAM a piece of this process's own code takes, and on which lines."""

import os
import tempfile
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import psutil

from diagnose.memory.host.allocations import anonymous_at_peak, peak_tracker
from diagnose.memory.host.reading import own_bytes, private_bytes
from diagnose.records.errors import UsageError
from diagnose.records.sizes import format_size
from diagnose.system.ownership import is_library_file

_SHOWN = 10
_SAMPLE_SECONDS = 0.01
_SAMPLES_FOR_EACH_WALK = 10
_UNFOLLOWED = "worker processes, and memory that libraries map themselves"


@dataclass
class Usage:
    peak_bytes: int = 0
    contributors: Counter[str] = field(default_factory=Counter)


class _Sampler(threading.Thread):
    """Sees what memray cannot: workers, and libraries with allocators of their own, such as Arrow."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self._process, self._done = psutil.Process(), threading.Event()
        self._earlier = set(self._process.children(recursive=True))
        self._start, self.rise = own_bytes(self._process), 0

    def _workers(self) -> int:
        total = 0
        for child in set(self._process.children(recursive=True)) - self._earlier:
            with suppress(OSError, psutil.Error):
                total += private_bytes(child) if os.getsid(child.pid) == os.getsid(0) else 0  # Else it is a rehearsal.
        return total

    def _read(self, workers: int) -> None:
        self.rise = max(self.rise, own_bytes(self._process) + workers - self._start)

    def run(self) -> None:
        samples = workers = 0
        while not self._done.wait(_SAMPLE_SECONDS):
            samples += 1
            workers = workers if samples % _SAMPLES_FOR_EACH_WALK else self._workers()
            self._read(workers)

    def stop(self) -> None:
        self._done.set()
        self.join()
        self._read(0)


def _place(record: Any) -> str:
    frames = record.stack_trace()
    own = (each for each in frames if os.path.isabs(each[1]) and not is_library_file(each[1]))
    function, file, line = next(own, frames[0] if frames else ("", "", 0))
    shown = os.path.relpath(file) if file.startswith(os.getcwd() + os.sep) else file
    return f"{shown}:{line}, in {function}" if file else "threads outside Python"


def _by_line(capture: str) -> Counter[str]:
    sizes: Counter[str] = Counter()
    for record in anonymous_at_peak(capture):
        sizes[_place(record)] += record.size
    return sizes


@contextmanager
def measured() -> Iterator[Usage]:
    """The higher of what was allocated at once, and the rise of resident memory. It is filled in at the end."""
    with tempfile.TemporaryDirectory(prefix="diagnose-usage-") as folder:
        capture = os.path.join(folder, "allocations")
        try:
            tracker = peak_tracker(capture)  # Before the sampler, or the test would be charged for memray's import.
        except ImportError:
            raise UsageError("Measuring RAM needs memray. On Linux or macOS, run: pip install memray") from None
        usage, sampler = Usage(), _Sampler()
        with ExitStack() as stack:
            sampler.start()
            stack.callback(sampler.stop)
            try:
                stack.enter_context(tracker)
            except RuntimeError:
                raise UsageError(
                    "memray already follows this test. Use one of --memray, limit_host_memory and benchmark_memory."
                ) from None
            yield usage
        usage.contributors = _by_line(capture)
    usage.peak_bytes = max(usage.contributors.total(), sampler.rise)
    usage.contributors += Counter({_UNFOLLOWED: usage.peak_bytes - usage.contributors.total()})


def largest(contributors: Counter[str]) -> str:
    ranked = [(name, size) for name, size in contributors.most_common(_SHOWN) if size * 100 >= contributors.total()]
    if rest := contributors.total() - sum(size for _, size in ranked):
        ranked.append((f"{len(contributors) - len(ranked):,} more", rest))
    return "\n".join(["Largest contributors:", *(f"  {format_size(size):>10}  {name}" for name, size in ranked)])
