"""Lets DataLoaders keep their workers, and knows which data sets the job reads through them."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch.utils.data import DataLoader, RandomSampler
from torch.utils.data.dataloader import _BaseDataLoaderIter, _MultiProcessingDataLoaderIter

from diagnose.memory.host.record import Repetition
from diagnose.rehearsal.loops import length_of
from diagnose.rehearsal.sampled.examples import digest
from diagnose.rehearsal.sampled.holdings import Holdings
from diagnose.rehearsal.sampled.meter import Meter
from diagnose.rehearsal.stage import Stage
from diagnose.rehearsal.standins.layouts import tensors_of

_MOST_WORKERS = 4  # More are counted as copies of these.
_ORDER_BYTES = 48  # For each row, `randperm(n).tolist()` holds a tensor's item, a list's slot and an integer.


@dataclass(frozen=True)
class Pass:
    batches: int | None
    rows: int | None


class Loaders:
    def __init__(self, _: Stage) -> None:
        self.fetches = 0
        self.first_size = 0  # The elements of the first batch's largest tensor.
        self.latest: Pass | None = None


def _largest_size(batch: Any) -> int:
    parts = list(batch.values()) if isinstance(batch, Mapping) else batch
    return max((each.numel() for each in tensors_of(parts)), default=0)


def install(stage: Stage) -> None:
    loaders: Loaders = stage.shared(Loaders)
    meter: Meter = stage.shared(Meter)
    wrap = stage.patches.wrap
    data_sets: dict[int, Any] = {}

    @wrap(DataLoader, "__init__")
    def forked(original: Any, *args: Any, **kwargs: Any) -> None:
        bound = inspect.signature(original).bind(*args, **kwargs)
        bound.arguments.update(pin_memory=False, multiprocessing_context=None)
        original(*bound.args, **bound.kwargs)

    @wrap(_BaseDataLoaderIter, "__init__")
    def note_pass(original: Any, self: Any, loader: Any) -> None:
        original(self, loader)
        self._num_workers = min(self._num_workers, _MOST_WORKERS)
        self.diagnose_pass = Pass(length_of(loader), length_of(loader.dataset))
        data_sets.setdefault(id(loader.dataset), loader.dataset)

    @wrap(_BaseDataLoaderIter, "__next__")
    def note_fetch(original: Any, self: Any) -> Any:
        loaders.fetches += 1
        loaders.latest = self.diagnose_pass
        batch = original(self)
        size = _largest_size(batch)
        loaders.first_size = loaders.first_size or size
        meter.run.batch_spread = max(meter.run.batch_spread, size / max(loaders.first_size, 1))
        return batch

    @wrap(_MultiProcessingDataLoaderIter, "__init__")
    def note_workers(original: Any, self: Any, loader: Any) -> None:
        original(self, loader)
        stage.shared(Holdings).note_fork()
        meter.workers |= {worker.pid: loader.num_workers / len(self._workers) for worker in self._workers}

    @wrap(_MultiProcessingDataLoaderIter, "_shutdown_workers")
    def last_look(original: Any, self: Any) -> None:
        if meter.is_here and not self._shutdown:
            meter.note_workers()
            for worker in self._workers:
                meter.workers.pop(worker.pid, None)
        original(self)

    @wrap(RandomSampler, "__iter__")
    def note_order(original: Any, self: Any) -> Any:
        """Too little to show on a sample, and gigabytes for a big corpus."""
        key, rows = f"order in {meter.current.key}", len(self.data_source)
        if meter.is_here and not self.replacement and all(each.key != key for each in meter.run.repetitions):
            order = Repetition(key, stage.site(), "order", meter.current.key, _ORDER_BYTES, rows, rows)
            meter.run.repetitions.append(order)
        return original(self)

    def note_examples() -> None:
        if meter.run.sampling.share is None:  # Only first runs are compared.
            meter.run.examples = [digest(data) for data in data_sets.values()]

    meter.before_end.append(note_examples)
