"""Tells the data sets that are trained on from those that are evaluated, and has each of them read."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils.data import DistributedSampler, IterableDataset, SequentialSampler

from diagnose.records.data import Comparison, TrainingData
from diagnose.records.evidence import Evidence, Run, Site
from diagnose.rehearsal import events as on
from diagnose.rehearsal.core import Events, JobCode, origins
from diagnose.rehearsal.core.models import library_model
from diagnose.rehearsal.core.tables import is_table
from diagnose.rehearsal.recorders.current_run import CurrentRun
from diagnose.rehearsal.recorders.data import classes, overlap, tokens
from diagnose.rehearsal.recorders.data.lineage import Lineage, Step, cuts_of
from diagnose.rehearsal.recorders.data.rows import Rows, read

_MOST_SETS = 4  # That are trained on, and that are evaluated beside each of those.
_MOST_FEEDS = 8
_SAMPLE_ROWS = 1000  # That are read of a data set which only repeats a sample.


@dataclass(eq=False)
class _Trained:
    record: TrainingData
    reading: on.Reading | None
    tokenizer: Any
    feeds: list[tokens.Feed] = field(default_factory=list)

    @property
    def dataset(self) -> Any:
        return self.reading and self.reading.dataset


@dataclass(eq=False)
class _Evaluated:
    dataset: Any
    site: Site | None
    run: Run | None  # If a trainer evaluates it.
    after: _Trained | None


def _is_peft(module: Any) -> bool:
    return hasattr(type(module), "get_base_model")


def _keeps_order(reading: on.Reading) -> bool:
    sampler: Any = getattr(getattr(reading.loader, "batch_sampler", None), "sampler", None)
    in_order = type(sampler) is SequentialSampler or (type(sampler) is DistributedSampler and not sampler.shuffle)
    return in_order or isinstance(reading.dataset, IterableDataset)


class Sets:
    def __init__(self, evidence: Evidence, code: JobCode, events: Events, run: CurrentRun, trusts_names: bool) -> None:
        self._evidence, self._code, self._events, self._run = evidence, code, events, run
        self._trusts_names = trusts_names  # No model or tokenizer is a substitute.
        self._lineage = Lineage(code, events)
        self._trained: list[_Trained] = []
        self._evaluated: list[_Evaluated] = []
        self._latest: _Trained | None = None
        self._reading: on.Reading | None = None  # That of the latest batch outside a trainer's evaluation.
        self._loop: Site | None = None
        self._inferred: _Evaluated | None = None  # That reading, unless a backward pass follows.
        self._inner: Any = None  # The transformers model of the pass that is going on.
        self._feeds: list[tokens.Feed] = []
        self._tokenizers: dict[int, Any] = {}  # That were called.
        self._made: list[Any] = []
        events.on(on.TokenizerMade, lambda made: self._made.append(made.tokenizer))
        events.on(on.Tokenized, lambda call: self._tokenizers.setdefault(id(call.tokenizer), call.tokenizer))
        events.on(on.Fetch, self._fetch)
        events.on(on.Forward, self._forward)
        events.on(on.Layer, self._feed)
        events.on(on.Backward, self._backward)
        events.on(on.JobEnds, self._finish)

    def _note(self, found: _Evaluated | None) -> None:
        if found and not any(e.dataset is found.dataset and e.after is found.after for e in self._evaluated):
            self._evaluated += [found] * (len(self._evaluated) < _MOST_SETS**2)

    def _fetch(self, fetch: on.Fetch) -> None:
        if evaluating := self._events.current(on.Evaluating):
            if evaluating.evaluation.kind != "predict":
                self._note(_Evaluated(fetch.reading.dataset, evaluating.evaluation.site, evaluating.run, None))
        elif fetch.reading is not self._reading:
            self._note(self._inferred)
            self._reading, self._loop, self._inferred = fetch.reading, self._code.site(), None

    def _forward(self, call: on.Forward) -> Iterator[None]:
        if self._events.current(on.Evaluating):
            return
        if torch.is_grad_enabled():
            wants_more = len(self._feeds) < _MOST_FEEDS
            self._inner = library_model(call.module) if wants_more else None
            self._feed(call)
        elif self._reading and self._latest and self._reading.dataset is not self._latest.dataset:
            self._inferred = _Evaluated(self._reading.dataset, self._loop, None, self._latest)
        yield
        self._inner = None

    def _feed(self, call: on.Call) -> None:
        """PEFT calls its model's `forward` directly, so there its own call is read."""
        if self._inner is not None and (call.module is self._inner or _is_peft(call.module)):
            feed, self._inner = tokens.feed_of(self._inner, call.args, call.kwargs, self._code.stack()), None
            self._feeds += [feed] if feed else []

    def _backward(self, _: on.Backward) -> None:
        feeds, self._feeds, self._inferred, place = self._feeds, [], None, self._run.place()
        dataset, training = self._reading and self._reading.dataset, self._events.current(on.Training)
        self._latest = next((e for e in self._trained if e.record.run == place and e.dataset is dataset), None)
        if self._latest is None and place is not None and len(self._trained) <= _MOST_SETS:
            # One set too many is recorded without its rows, so that the report says that they were not read.
            reading = self._reading if len(self._trained) < _MOST_SETS else None
            record = TrainingData(place, self._loop, is_table=is_table(dataset))
            self._latest = _Trained(record, reading, training and training.tokenizer)
            self._trained.append(self._latest)
        if self._latest and len(self._latest.feeds) < _MOST_FEEDS:
            first = (self._latest.feeds or feeds)[-1:]
            self._latest.feeds += [each for each in feeds if each.model is first[0].model]

    def _finish(self, _: on.JobEnds) -> None:
        self._note(self._inferred)
        with self._events.during(on.Aside()), torch._C.DisableTorchFunction():
            for trained in self._trained:
                self._describe(trained)
                self._evidence.data.training.append(trained.record)

    def _describe(self, trained: _Trained) -> None:
        record, dataset, reading = trained.record, trained.dataset, trained.reading
        steps, rows = self._lineage.of(dataset), Rows()
        if reading:
            rows = read(dataset, _SAMPLE_ROWS) if self._evidence.sampled else read(dataset)
            record.rows, record.rows_read, record.cuts = rows.total, len(rows.rows), list(cuts_of(steps))
            if reading.batch_size and _keeps_order(reading) and not self._evidence.rows_unseen:
                record.order = classes.order_of(rows, reading.batch_size)
            self._compare(trained, rows, steps)
        if trained.feeds:
            self._describe_tokens(trained, rows)

    def _compare(self, trained: _Trained, rows: Rows, steps: list[Step]) -> None:
        evidence, run = self._evidence, self._evidence.runs[trained.record.run]
        others = [each for each in self._evaluated if each.after is trained or each.run is run][:_MOST_SETS]
        numberings = classes.numberings(trained.dataset, rows, steps) if others else []
        keys = overlap.keys_of(rows) if others and not evidence.sampled else []
        for other in others:
            found = Comparison(other.site, by_trainer=other.run is not None)
            trained.record.comparisons.append(found)
            held, held_steps = read(other.dataset, _SAMPLE_ROWS * 2), self._lineage.of(other.dataset)
            classes.compare_numberings(found, numberings, classes.numberings(other.dataset, held, held_steps))
            sources = self._lineage.real_rows(trained.dataset, other.dataset)
            is_partial = not evidence.rows_unseen and (evidence.sampled or len(rows.rows) != rows.total)
            if not (is_partial and sources and overlap.compare_sources(found, *sources)):
                if evidence.sampled:  # Different rows of the job's may be one row of the sample.
                    found.not_compared = "they were split from a sample"
                else:
                    overlap.compare_rows(found, keys, held)
            found.is_same_set |= other.dataset is trained.dataset or (
                held.total == rows.total and found.shared_rows == found.rows > 0
            )

    def _describe_tokens(self, trained: _Trained, rows: Rows) -> None:
        record, feeds, model = trained.record, trained.feeds, trained.feeds[0].model
        given = getattr(trained.tokenizer, "tokenizer", trained.tokenizer)
        called = list(self._tokenizers.values()) or list(self._made)  # `encode` is not announced.
        tokenizer = given if hasattr(given, "decode") else called[0] if len(called) == 1 else None
        fed = [row for feed in feeds for row in feed.rows()]
        record.token_ids = tokens.token_ids(rows.rows, model, tokenizer)
        if not record.token_ids.rows:
            record.token_ids = tokens.token_ids(fed, model, tokenizer)
        record.answers = tokens.answers_of(rows.rows) or tokens.answers_of(fed)
        record.padding = tokens.padding_of(feeds, tokenizer)
        names = {each.name_or_path for each in (*called, tokenizer) if each is not None}
        is_pretrained = origins.origin_of(model) == "pretrained" and bool(model.name_or_path)
        if tokenizer is not None and is_pretrained and self._trusts_names and model.name_or_path not in names:
            own = self._events.ask(on.TokenizerWanted(model.name_or_path)).tokenizer
            record.vocabulary = None if own is None else tokens.vocabulary_of(feeds, tokenizer, own)
