"""Samples the anonymous memory of a job and its workers often, at a bounded cost."""

import time
from contextlib import suppress

import psutil

from diagnose.memory.host.reading import own_bytes_while_alive, proportional_bytes

# After each costly reading, wait for this many times the CPU time that it took.
_LIST_PAUSE, _WALK_PAUSE, _URGENT_WALK_PAUSE = 500, 400, 25
_SHORTEST_PAUSE = 0.25


class Family:
    """Anonymous memory in two parts: the job's own counter, which is cheap, and what its workers add to that.

    The second needs a walk of every page table, which also holds up the job's allocations. So walks are rare, and
    between them the workers' own counters tell what they have gained or given back.
    """

    def __init__(self, pid: int) -> None:
        self._job = psutil.Process(pid)
        self._workers: list[psutil.Process] = []
        self._walked: dict[int, int] = {}  # The workers' counters at the last walk, by pid.
        self._added_at_walk = self._added = 0
        self._reading_due = self._list_due = self._walk_due = self._urgent_walk_due = 0.0

    def own(self) -> int:
        return own_bytes_while_alive(self._job)

    def added_by_workers(self) -> int:
        now = time.monotonic()
        if now < self._reading_due:
            return self._added
        self._reading_due = now + _SHORTEST_PAUSE
        if now >= self._list_due:
            self._list(now)
        counters = self._counters()
        if counters and now >= (self._walk_due if self._walk_still_holds(counters) else self._urgent_walk_due):
            self._walk(now, [worker for worker in self._workers if worker.pid in counters])
            counters = self._counters()
        gains = [size - self._walked[pid] for pid, size in counters.items() if pid in self._walked]
        self._added = max(self._added_at_walk + sum(gains), 0) if gains else 0
        return self._added

    def _list(self, now: float) -> None:
        started = time.thread_time()
        with suppress(psutil.Error):
            self._workers = self._job.children(recursive=True)
        self._list_due = now + (time.thread_time() - started) * _LIST_PAUSE

    def _walk_still_holds(self, counters: dict[int, int]) -> bool:
        """A worker that has shrunk by half may have been read before its `exec`, with its parent's pages."""
        same_workers = counters.keys() == self._walked.keys()
        return same_workers and all(size * 2 > self._walked[pid] for pid, size in counters.items())

    def _counters(self) -> dict[int, int]:
        return {worker.pid: size for worker in self._workers if (size := own_bytes_while_alive(worker))}

    def _walk(self, now: float, workers: list[psutil.Process]) -> None:
        started = time.thread_time()
        with suppress(psutil.Error):
            share, counter = _share_and_counter(self._job)
            readings = {worker.pid: _share_and_counter(worker) for worker in workers}
            # A worker that ends during the walk hands its share on, and that would be counted twice.
            if self._counters().keys() >= readings.keys():
                self._added_at_walk = share - counter + sum(share for share, _ in readings.values())
                self._walked = {pid: counter for pid, (_, counter) in readings.items()}
        cost = time.thread_time() - started
        self._walk_due, self._urgent_walk_due = now + cost * _WALK_PAUSE, now + cost * _URGENT_WALK_PAUSE


def _share_and_counter(process: psutil.Process) -> tuple[int, int]:
    """Memory that comes or goes during the walk must not pass for a difference between the two."""
    before, share, after = own_bytes_while_alive(process), proportional_bytes(process), own_bytes_while_alive(process)
    return share, max(before, after)
