"""Measures the job's anonymous memory, one stretch of its code at a time.

The highest peak on a sample is often not the one that grows fastest, so each stretch is extrapolated on its own.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NoReturn

import psutil

from diagnose.memory.host import heap
from diagnose.memory.host.reading import own_bytes, private_bytes
from diagnose.memory.host.record import SampledRun, Sampling, Stretch
from diagnose.records.evidence import Site, Stop
from diagnose.records.sizes import GIB, KIB, format_size
from diagnose.rehearsal.core import Events, Journal
from diagnose.rehearsal.events import Aside, Chunking, JobEnds, JobStarts, SourceRead, WorkersStart
from diagnose.system import SYSTEM

_POLL_SECONDS = 0.01
_WORKER_POLLS = 25  # Reading a worker's page tables takes milliseconds.
_WORTH_SETTLING = 128 * KIB
_WITH_IMPORTS = ("spawn", "forkserver")
_BEYOND_THE_LIMIT = GIB  # A job that holds this much too much need not go on.


@dataclass(frozen=True)
class _Worker:
    stands_for: float  # So many of the job's workers.
    method: str
    inherited: int | None  # Only for one with data of its own, which a spawned worker would not share with its parent.

    def held(self, pid: int) -> float:
        process = psutil.Process(pid)
        size = private_bytes(process) if self.inherited is None else max(own_bytes(process) - self.inherited, 0)
        return size * self.stands_for


class Meter:
    def __init__(self, sampling: Sampling, events: Events, journal: Journal) -> None:
        self.run = journal.reply.sampled = SampledRun(sampling)
        self.before_stretch: list[Callable[[str], None]] = []
        self.after_open: list[Callable[[], None]] = []
        self.before_end: list[Callable[[], None]] = []
        self.workers: dict[int, _Worker] = {}  # By process.
        self._journal = journal
        self._process = psutil.Process()
        self._kernel = SYSTEM.peak_counter()
        self._lock = threading.RLock()
        self._ours = 0  # What the rehearsal's own work left behind.
        self._started = 0.0
        self._is_over = False
        self._in_use: int | None = None
        self._mapped: int | None = None
        events.on(JobStarts, self._start)
        events.on(SourceRead, lambda read: heap.treat_as_full_size() if read.source.share < 1 else None)
        events.on(Aside, self._aside)
        events.on(Chunking, self._chunking)
        events.on(JobEnds, self._finish)

    @property
    def current(self) -> Stretch:
        return self.run.stretches[-1]

    @property
    def is_here(self) -> bool:
        is_main = self._journal.is_here and threading.current_thread() is threading.main_thread()
        return is_main and bool(self.run.stretches) and not self._is_over

    def _start(self, _: JobStarts) -> None:
        heap.put_arrow_on_malloc()
        heap.give_back()
        self._in_use, self._mapped = heap.in_use(), SYSTEM.mapped_data_bytes()
        self._open("start", None, self._level())
        threading.Thread(target=self._watch, daemon=True).start()

    def _level(self) -> int:
        return own_bytes(self._process) - self._ours

    def _open(self, key: str, site: Site | None, level: int) -> None:
        self.run.stretches.append(Stretch(key, site, start=level, peak=level))
        self._kernel.reset()
        self._started = time.process_time()
        for callback in self.after_open:
            callback()

    def _note_peak(self) -> int:
        with self._lock:
            level = self._level()
            self.current.peak = max(self.current.peak, level, self._kernel.read() - self._ours)
            return level

    @property
    def has_forks(self) -> bool:
        """Whether workers of the real job share its pages now."""
        return any(each.method == "fork" for each in self.workers.values())

    def add_workers(self, start: WorkersStart) -> None:
        inherited = own_bytes(self._process) if start.has_copies else None
        self.workers |= dict.fromkeys(start.pids, _Worker(start.asked_for / len(start.pids), start.method, inherited))

    def note_workers(self) -> None:
        stretch, workers, total = self.current, list(self.workers.items()), 0.0
        for pid, worker in workers:
            with suppress(psutil.Error):
                total += worker.held(pid)
        stretch.workers = max(stretch.workers, int(total))
        spawned, served = (sum(each.stands_for for _, each in workers if each.method == how) for how in _WITH_IMPORTS)
        stretch.spawned, stretch.served = max(stretch.spawned, round(spawned)), max(stretch.served, round(served))

    def _close(self) -> int:
        stretch, level = self.current, self._note_peak()
        self.note_workers()
        stretch.seconds = time.process_time() - self._started
        stretch.in_use = None if self._in_use is None else 0
        if max(stretch.peak - stretch.start, stretch.start - level) > _WORTH_SETTLING:
            heap.give_back()
            level, before, self._in_use = self._level(), self._in_use, heap.in_use()
            if before is not None and self._in_use is not None:
                stretch.in_use = self._in_use - before
            mapped, self._mapped = self._mapped, SYSTEM.mapped_data_bytes()
            stretch.maps_files = mapped is None or (self._mapped or 0) > mapped + _WORTH_SETTLING
        stretch.end = level
        return level

    def mark(self, key: str, site: Site | None) -> None:
        """End the current stretch, and begin the next."""
        with self._lock:
            if self.current.key == self.run.sampling.until:
                self._end_early()
            level = self._close()
            for callback in self.before_stretch:
                callback(key)
            self._open(key, site, level)

    def _end_early(self) -> NoReturn:
        self._journal.finish()
        os._exit(0)

    def _finish(self, _: JobEnds) -> None:
        self._lock.acquire()  # For good: what follows is not the job's.
        self._close()
        self._is_over = True
        for callback in self.before_end:
            callback()

    def _aside(self, _: Aside) -> Iterator[None]:
        """Leave the rehearsal's own work, such as cutting a sample, out of the figures."""
        if not self.is_here:
            return
        with self._lock:
            self._note_peak()
            heap.give_back()
            level, in_use, started = self._level(), heap.in_use(), time.process_time()
            yield
            heap.give_back()
            self._ours += self._level() - level
            if self._in_use is not None and in_use is not None:
                self._in_use += (heap.in_use() or 0) - in_use
            self._started += time.process_time() - started
            self._kernel.reset()

    def _chunking(self, chunking: Chunking) -> None:
        self.current.helpers = max(self.current.helpers, chunking.processes)
        if self.is_here and chunking.share is not None:
            self.current.limit = max(self.current.limit or 0, chunking.share)

    def _watch(self) -> None:
        saved, polls = self.current.peak, 0
        while True:
            time.sleep(_POLL_SECONDS)
            with self._lock:
                level = self._note_peak()
                polls += 1
                if self.workers and polls % _WORKER_POLLS == 0:
                    self.note_workers()
                if level > self.run.sampling.ram + _BEYOND_THE_LIMIT:
                    message = f"the job went beyond {format_size(self.run.sampling.ram)} of RAM"
                    self._journal.reply.evidence.stop = Stop(
                        "memory", message, stack=list(filter(None, [self.current.site]))
                    )
                    self._journal.save()
                    os._exit(0)
                if level > 1.25 * saved:  # The supervisor may end the job at any moment now.
                    saved = level
                    self._journal.save()
