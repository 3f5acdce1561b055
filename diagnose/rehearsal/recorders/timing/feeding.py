"""Times the job's own reading and collating of batches, in processor time, which other programs hardly affect."""

import time
from collections import defaultdict
from collections.abc import Iterator

import torch

from diagnose.memory.device.trace import Survey
from diagnose.memory.timing.work import Feeding
from diagnose.rehearsal.core import Events
from diagnose.rehearsal.events import Collating, Fetch
from diagnose.rehearsal.standins.workload import Workload

_FEWEST_BATCHES = 3
_TRIALS = 40


def _dispatch_seconds() -> float:
    """What tracing adds to each of the job's operations on tensors."""
    small, started = torch.zeros(1), time.thread_time()
    for _ in range(_TRIALS):
        small.add(small)
    return (time.thread_time() - started) / _TRIALS


class Feeds:
    def __init__(self, workload: Workload, events: Events) -> None:
        self._workload, self._events = workload, events
        self._batches: dict[int, list[tuple[float, int]]] = defaultdict(list)  # Seconds and operations, by survey.
        self._workers: dict[int, int] = {}
        events.on(Collating, self._collating)

    def _collating(self, event: Collating) -> Iterator[None]:
        if fetch := self._events.current(Fetch):
            self._workers[id(event.survey)] = getattr(fetch.reading.loader, "num_workers", 0)
        started, before = time.thread_time(), self._workload.dispatches
        yield
        if not event.failed:
            self._batches[id(event.survey)].append((time.thread_time() - started, self._workload.dispatches - before))

    def of(self, survey: Survey | None) -> Feeding | None:
        """A quick batch among those that were timed, since the first ones warm caches up."""
        batches = self._batches.get(id(survey), [])
        if survey is None or survey.loader is None or len(batches) < _FEWEST_BATCHES:
            return None
        overhead = _dispatch_seconds()
        seconds = sorted(max(whole - operations * overhead, 0) for whole, operations in batches)
        return Feeding(survey.loader.site, seconds[len(seconds) // 4], self._workers.get(id(survey), 0))
