"""Makes each of the job's data loaders yield its worst batch, after a survey of the batches that it would yield."""

import copy
import itertools
import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

from torch.utils.data import IterableDataset, SequentialSampler

from diagnose.memory.device.shape import CONSTANT
from diagnose.memory.device.trace import Batch, Survey
from diagnose.records.evidence import Built, Evidence
from diagnose.rehearsal.core import Events
from diagnose.rehearsal.core.tensors import cost_of, shape_of
from diagnose.rehearsal.events import Collating, EvaluationLoop, Training, WorstBatch
from diagnose.rehearsal.standins.batches.row_lengths import row_lengths
from diagnose.rehearsal.standins.batches.survey import records_of, survey_rows, within_time

_MAX_ORDER_ROWS = 1_000_000
_STREAM_BATCHES, _STREAM_SECONDS = 500, 2.0


class WorstBatches:
    def __init__(self, evidence: Evidence, events: Events) -> None:
        self.loaders: dict[int, tuple[Any, Built]] = {}  # By their sampler, which accelerate passes on to its own.
        self._evidence, self._events = evidence, events
        self._feeds: weakref.WeakKeyDictionary[Any, tuple[Survey, Iterator[Any]]] = weakref.WeakKeyDictionary()

    @property
    def _horizon(self) -> int | None:
        """The job reads no more batches than this from a loader."""
        training = None if self._events.current(EvaluationLoop) else self._events.current(Training)
        return training.most_batches if training else None

    def next_batch(self, original: Any, iterator: Any) -> Any:
        if iterator not in self._feeds:
            _, built = self.loaders.get(id(iterator._index_sampler), (None, Built("DataLoader")))
            survey = Survey(built, Batch(None, CONSTANT))
            by_rows = iterator._auto_collation and not isinstance(iterator._dataset, IterableDataset)
            feed = self._from_rows(iterator, survey) if by_rows else self._from_stream(original, iterator, survey)
            self._feeds[iterator] = survey, feed
        survey, feed = self._feeds[iterator]
        self._events.announce(WorstBatch(survey))
        return next(feed)

    def _from_rows(self, iterator: Any, survey: Survey) -> Iterator[Any]:
        first = list(iterator._next_index())
        most = min(self._horizon or _MAX_ORDER_ROWS, _MAX_ORDER_ROWS // max(len(first), 1))
        order = [first, *map(list, itertools.islice(iterator._sampler_iter, most - 1))]
        evidence, dataset, collate = self._evidence, iterator._dataset, iterator._dataset_fetcher.fetch
        lengths = row_lengths(dataset)
        survey.rows, survey.rows_seen = len(dataset), lengths.seen
        if evidence.rows_unseen:
            survey.rows_seen = int(lengths.seen * evidence.share_of_rows_read)
            survey.rows = None if evidence.lengths_unknown else survey.rows
        is_known = not (evidence.rows_unseen or evidence.lengths_estimated or evidence.order_unseeded)
        survey.seeded = is_known and _is_seeded(iterator._index_sampler)
        whole = len(order) < most or (survey.seeded and most == self._horizon)

        def announced(rows: list[int]) -> Any:
            with self._events.during(Collating(survey)) if len(rows) == len(first) else nullcontext():
                return collate(rows)

        rows = survey_rows(survey, order, lengths, announced, whole)
        return (collate(rows) for _ in order)

    def _from_stream(self, original: Any, iterator: Any, survey: Survey) -> Iterator[Any]:
        most, ended = min(self._horizon or _STREAM_BATCHES, _STREAM_BATCHES), False
        worst, batches = None, []
        rows = getattr(iterator._index_sampler, "batch_size", None) if iterator._auto_collation else None
        try:
            for number in within_time(range(1, most + 1), _STREAM_SECONDS):
                with self._events.during(Collating(survey)):
                    batch = original(iterator)
                batches.append(Batch(number, shape_of(batch, rows)))
                if worst is None or cost_of(batches[-1].shape) > cost_of(survey.worst.shape):
                    worst, survey.worst = batch, batches[-1]
        except StopIteration:
            ended = True
        survey.shapes, survey.records = [batch.shape for batch in batches], records_of(batches)
        survey.batches_seen, survey.distinct_shapes = len(batches), len({shape[1:] for shape in survey.shapes})
        survey.rows_seen = sum(shape.rows for shape in survey.shapes)
        survey.rows = survey.rows_seen if ended or len(batches) == self._horizon else None
        survey.lengths = dict(Counter(shape.length for shape in survey.shapes if shape.rows == 1 and shape.length))
        return map(copy.copy, itertools.repeat(worst, len(batches)) if ended else itertools.repeat(worst))


def _is_seeded(batch_sampler: Any) -> bool:
    """A sampler that draws from torch's global generator is not, since a trace draws no weights before it."""
    sampler = getattr(getattr(batch_sampler, "batch_sampler", batch_sampler), "sampler", None)
    has_own_seed = type(sampler).__name__ == "SeedableRandomSampler" or getattr(sampler, "generator", None) is not None
    return isinstance(sampler, SequentialSampler) or has_own_seed
