"""Knows the workers of DataLoaders, and which data sets the job reads through them."""

from collections.abc import Iterator, Mapping
from typing import Any

from diagnose.memory.host.record import Repetition
from diagnose.rehearsal.core import Events, JobCode
from diagnose.rehearsal.events import Fetch, Reading, Shuffle, WorkersEnd, WorkersStart
from diagnose.rehearsal.recorders.host.examples import digest
from diagnose.rehearsal.recorders.host.holdings import Holdings
from diagnose.rehearsal.recorders.host.meter import Meter
from diagnose.rehearsal.standins.layouts import tensors_of

_ORDER_BYTES = 48  # For each row, `randperm(n).tolist()` holds a tensor's item, a list's slot and an integer.


def _largest_size(batch: Any) -> int:
    parts = list(batch.values()) if isinstance(batch, Mapping) else batch
    return max((each.numel() for each in tensors_of(parts)), default=0)


class Loaders:
    def __init__(self, code: JobCode, events: Events, holdings: Holdings, meter: Meter) -> None:
        self.latest: Reading | None = None
        self._code, self._holdings, self._meter = code, holdings, meter
        self._first_size = 0  # The elements of the first batch's largest tensor.
        self._data_sets: dict[int, Any] = {}
        events.on(Reading, lambda reading: self._data_sets.setdefault(id(reading.dataset), reading.dataset))
        events.on(Fetch, self._fetch)
        events.on(WorkersStart, self._workers_start)
        events.on(WorkersEnd, self._workers_end)
        events.on(Shuffle, self._shuffle)
        meter.before_end.append(self._note_examples)

    def _fetch(self, fetch: Fetch) -> Iterator[None]:
        self.latest, run = fetch.reading, self._meter.run
        yield
        size = _largest_size(fetch.batch)
        self._first_size = self._first_size or size
        run.batch_spread = max(run.batch_spread, size / max(self._first_size, 1))

    def _workers_start(self, workers: WorkersStart) -> None:
        self._holdings.note_fork()
        self._meter.add_workers(workers)

    def _workers_end(self, workers: WorkersEnd) -> None:
        if self._meter.is_here:
            self._meter.note_workers()
            for pid in workers.pids:
                self._meter.workers.pop(pid, None)

    def _shuffle(self, shuffle: Shuffle) -> None:
        """Too little to show on a sample, and gigabytes for a big corpus."""
        meter, key, rows = self._meter, f"order in {self._meter.current.key}", shuffle.rows
        if meter.is_here and all(each.key != key for each in meter.run.repetitions):
            order = Repetition(key, self._code.site(), "order", meter.current.key, _ORDER_BYTES, rows, rows)
            meter.run.repetitions.append(order)

    def _note_examples(self) -> None:
        if self._meter.run.sampling.share is None:  # Only first runs are compared.
            self._meter.run.examples = [digest(data) for data in list(self._data_sets.values())]
