"""Announces what DataLoaders read, keeps them to few workers or none, and trims big training batches."""

import itertools
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset, RandomSampler
from torch.utils.data.dataloader import (
    _BaseDataLoaderIter,
    _MultiProcessingDataLoaderIter,
    _SingleProcessDataLoaderIter,
)

from diagnose.memory.device.target import Target
from diagnose.records.evidence import Evidence, Site
from diagnose.rehearsal import events as on
from diagnose.rehearsal.core import Events, Hooks, JobCode, Mode, length_of, phase
from diagnose.rehearsal.standins.batches.worst import WorstBatches
from diagnose.rehearsal.standins.spawning import Spawning, default_start_method
from diagnose.rehearsal.standins.stretching import ROWS_READ, is_stretched, note_cut


def _row_length(row: Any) -> int:
    """Its tokens. A preference pair holds several sequences, which all run."""
    fields = row.items() if isinstance(row, Mapping) else enumerate(row if isinstance(row, tuple) else [row])
    lengths = {
        str(key): len(value)
        for key, value in fields
        if (isinstance(value, list) and value[:1] and isinstance(value[0], int))
        or (isinstance(value, torch.Tensor) and value.dim() == 1 and not value.is_floating_point())
    }
    sequences = sum(n for key, n in lengths.items() if key.endswith("ids") and "type" not in key)
    return max(1, sequences, *lengths.values())


def _in_parts(rows: int, parts: int, generator: Any) -> Iterator[int]:
    """Each row once. Every part is drawn from all through the data."""
    for start in torch.randperm(parts, generator=generator).tolist():
        places = torch.randperm(len(range(start, rows, parts)), generator=generator)
        yield from (places * parts + start).tolist()


def _with_few_workers(begin: Any, loader: Any, most: int, context: Spawning | None) -> Any:
    """Only while the pass begins, so that torch still validates the loader as the job wrote it."""
    few = {"num_workers": min(loader.num_workers, most), "pin_memory": False, "timeout": loader.timeout * bool(most)}
    few["multiprocessing_context"] = context  # The guard can follow only a fork.
    written = {name: getattr(loader, name) for name in few}
    try:
        for name, value in few.items():
            setattr(loader, name, value)
        return begin(loader)
    finally:
        for name, value in written.items():
            setattr(loader, name, value if loader.num_workers or name != "multiprocessing_context" else None)
        if context:
            context.close()


class _LoneWorker:
    """Where a loader's workers are left out, the job's own code takes this process for the only one."""

    def __init__(self, code: JobCode, events: Events) -> None:
        self._code, self._events = code, events
        self._starting: Any = None
        self._latest: Any = None
        self._prepared: dict[tuple[int, Site], Any] = {}  # Holds each data set, so that its id is not reused.

    def info(self, original: Any) -> Any:
        fetch = self._events.current(on.Fetch)
        aside = self._latest if self._events.current(on.Aside) else None  # Recorders read rows too.
        loader = self._starting or (fetch.reading.loader if fetch else aside)
        if loader is None or not loader.num_workers or not self._code.called_by_user():
            return original()
        return SimpleNamespace(id=0, num_workers=1, seed=0, dataset=loader.dataset)

    def begin(self, original: Any, loader: Any) -> Any:
        """A real worker prepares its own copy of the data set, so here each data set is prepared only once."""
        if not loader.num_workers:
            return _with_few_workers(original, loader, 0, None)
        self._starting = self._latest = SimpleNamespace(num_workers=loader.num_workers, dataset=loader.dataset)
        try:
            site = self._code.function_site(loader.worker_init_fn) if loader.worker_init_fn else None
            if site and (id(loader.dataset), site) not in self._prepared:
                self._prepared[id(loader.dataset), site] = loader.dataset
                with phase("data"):
                    loader.worker_init_fn(0)
            return _with_few_workers(original, loader, 0, None)
        finally:
            self._starting = None


def _trim_batches(hooks: Hooks, mode: Mode, evidence: Evidence, events: Events) -> None:
    @hooks.wrap(_BaseDataLoaderIter, "_next_index")
    def fewer_rows(original: Any, self: Any) -> Any:
        indices, evaluation = original(self), events.current(on.EvaluationLoop)
        sampler = getattr(self._index_sampler, "sampler", None)
        # The job's own evaluation must see every row that it asks for. Only training shuffles.
        training = events.current(on.TakingBatches) or isinstance(sampler, RandomSampler)
        if not (training or (evaluation and evaluation.is_costly)) or not self._auto_collation:
            return indices
        rows = mode.batch_rows if training else len(indices)
        if not isinstance(self._dataset, IterableDataset):
            rows = min(rows, max(1, mode.batch_tokens // _row_length(self._dataset[indices[0]])))
        if rows < len(indices):
            evidence.shortened = evidence.batches_trimmed = True
            events.announce(on.BatchTrimmed())
        return indices[:rows]


def _give_worst_batches(hooks: Hooks, evidence: Evidence, code: JobCode, events: Events) -> None:
    batches = WorstBatches(evidence, events)
    hooks.wrap(_SingleProcessDataLoaderIter, "_next_data")(batches.next_batch)

    @hooks.wrap(DataLoader, "__init__")
    def remember(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        batches.loaders.setdefault(id(self._index_sampler), (self._index_sampler, code.built(self)))


def install(hooks: Hooks, mode: Mode, evidence: Evidence, code: JobCode, events: Events, target: Target | None) -> None:
    if mode.trims_batches:
        _trim_batches(hooks, mode, evidence, events)
    if mode.finds_worst_batch:
        _give_worst_batches(hooks, evidence, code, events)
    lone = None if mode.workers else _LoneWorker(code, events)
    if lone:
        hooks.wrap(torch.utils.data, "get_worker_info")(lone.info)

    def until_idle(indices: Any, batch_size: int) -> Any:
        """Ends a long read of rows that only repeat a sample. Loops that run a model are cut in their own way."""
        passes = events.count(on.Forward)
        yield from itertools.islice(indices, max(ROWS_READ // batch_size, 2))
        if events.count(on.Forward) > passes:
            yield from indices
        else:
            note_cut(evidence)

    @hooks.wrap(DataLoader, "__iter__")
    def begin(original: Any, self: Any) -> Any:
        given = self.multiprocessing_context
        method = given.get_start_method() if given else code.start_method or default_start_method(target)
        spawns = method != "fork" and mode.workers and self.num_workers
        context = Spawning(lambda: events.during(on.Aside())) if spawns else None
        batches = lone.begin(original, self) if lone else _with_few_workers(original, self, mode.workers, context)
        if getattr(batches, "_workers", None) and not hasattr(batches, "diagnose_reading"):  # They may persist.
            pids = [each.pid for each in batches._workers]
            events.announce(on.WorkersStart(pids, self.num_workers, method, bool(context and context.has_copied)))
        size, length = getattr(self.batch_sampler, "batch_size", None), length_of(self) if mode.workers else None
        batches.diagnose_reading = events.announce(on.Reading(self.dataset, self.collate_fn, size, length, self))
        if is_stretched(self.dataset, evidence) and code.called_by_user():
            batches._sampler_iter = until_idle(batches._sampler_iter, self.batch_size or 1)
        return batches

    @hooks.wrap(_BaseDataLoaderIter, "__next__")
    def fetch(original: Any, self: Any) -> Any:
        reading = getattr(self, "diagnose_reading", None) or on.Reading(self._dataset, self._collate_fn, None, None)
        with events.during(on.Fetch(reading)) as fetched, phase("data"):
            fetched.batch = original(self)
        return fetched.batch

    @hooks.wrap(_MultiProcessingDataLoaderIter, "_shutdown_workers")
    def end_workers(original: Any, self: Any) -> None:
        if not self._shutdown:
            events.announce(on.WorkersEnd([each.pid for each in self._workers]))
        original(self)

    @hooks.wrap(RandomSampler, "__iter__")
    def shuffle(original: Any, self: Any) -> Any:
        """A part at a time. torch lists every row's number at once: a gigabyte for 22 million rows."""
        if self.replacement:
            return original(self)
        rows = events.announce(on.Shuffle(len(self.data_source))).rows
        is_long = mode.shuffled_rows < rows == self.num_samples
        return _in_parts(rows, -(-rows // mode.shuffled_rows), self.generator) if is_long else original(self)
