"""Follows a loader's order through one epoch, and puts the batches that matter through the job's own collator."""

import itertools
import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from diagnose.memory.device.shape import Shape
from diagnose.memory.device.trace import Batch, Survey
from diagnose.rehearsal.core.tensors import cost_of, shape_of
from diagnose.rehearsal.standins.batches.row_lengths import RowLengths

_FIRST_BATCHES = 400
_COLLATING_SECONDS = 0.7
_MAX_RECORDS = 24
_ROWS_MEASURED = 300

Collate = Callable[[list[Any]], Any]


def within_time(items: Iterable[Any], seconds: float, at_least: int = 3) -> Iterator[Any]:
    deadline = time.monotonic() + seconds
    for count, item in enumerate(items, 1):
        yield item
        if count >= at_least and time.monotonic() > deadline:
            return


def records_of(batches: Iterable[Batch]) -> list[Batch]:
    """Whichever batch is the first to fail, no earlier one is at least as long in both inputs and targets."""
    records: list[Batch] = []
    for batch in batches:
        if not any(all(a >= b for a, b in zip(each.shape, batch.shape, strict=True)) for each in records):
            records.append(batch)
    return records


def _leaders(sizes: Any) -> list[int]:
    """The batches that set a record in a column of raw sizes."""
    places = [np.flatnonzero(np.diff(np.maximum.accumulate(column), prepend=-1)) for column in sizes.T]
    runners_up = np.argsort(sizes.sum(1))[-4:]  # Raw text ranks tokens only roughly.
    return sorted({int(place) for each in (*places, runners_up) for place in each[-_MAX_RECORDS:]})


def survey_rows(survey: Survey, order: list[list[int]], lengths: RowLengths, collate: Collate, whole: bool) -> Any:
    """Fills in the survey, and returns the rows of the worst batch.

    `whole` says that `order` holds all that the job will read, rather than only its start.
    """
    varying = {name: column for name, column in lengths.columns.items() if column.min() != column.max()}
    raw = np.stack(list(varying.values()), axis=1) if varying else None
    candidates: dict[int | None, list[int]] = {1: order[0]}
    if raw is not None:
        starts = np.cumsum([0, *map(len, order[:-1])])
        gathered = raw[np.fromiter(itertools.chain.from_iterable(order), np.int64)]
        longest, totals = np.maximum.reduceat(gathered, starts), np.add.reduceat(gathered.sum(1), starts)
        sizes = np.column_stack([longest, longest.sum(1), totals, longest.sum(1) * np.diff([*starts, len(gathered)])])
        candidates |= {place + 1: order[place] for place in _leaders(sizes)}
        if not whole:
            candidates[None] = [int(raw.sum(1).argmax()), *order[0][1:]]

    def measured(number: int | None, rows: list[int]) -> Batch:
        row = max(rows, key=lambda index: raw[index].sum()) if raw is not None else None
        return Batch(number, shape_of(collate(rows), len(rows)), None if row is None else int(row))

    first = enumerate(order[: _FIRST_BATCHES if varying or not lengths.are_tokens else 2], 1)
    batches = [measured(*each) for each in within_time(first, _COLLATING_SECONDS)]
    survey.shapes = [batch.shape for batch in batches]
    batches += [measured(number, rows) for number, rows in candidates.items() if not number or number > len(batches)]
    survey.records = records_of(sorted(batches, key=lambda batch: batch.number or math.inf))
    survey.worst = max(survey.records, key=lambda batch: cost_of(batch.shape))
    if raw is not None and not any(survey.worst.shape[1:]):  # Text that is tokenized only after the loader.
        survey.worst = max(batches, key=lambda batch: (batch.shape.rows, raw[batch.row].sum()))
    survey.distinct_shapes, survey.batches_seen = len({batch.shape[1:] for batch in batches}), len(survey.shapes)
    if raw is not None and lengths.are_tokens:
        _count_all_shapes(survey, dict(zip(varying, longest.T, strict=True)), batches)
    _measure_lengths(survey, lengths, order, collate)
    return order[survey.worst.number - 1] if survey.worst.number else candidates[None]


def _count_all_shapes(survey: Survey, longest: dict[str, Any], batches: list[Batch]) -> None:
    """If the collator pads to a batch's longest row, as it did in each batch so far, all shapes follow."""
    numbered = [batch for batch in batches if batch.number]
    places, axes = [(batch.number or 1) - 1 for batch in numbered], []
    for axis, name in ((1, "input_ids"), (2, "labels")):
        real = np.array([batch.shape[axis] for batch in numbered])
        if real.min() != real.max():
            unit = np.gcd.reduce(real)
            padded = np.minimum(-(-longest.get(name, 0 * real[:1]) // unit) * unit, real.max())
            if name not in longest or (padded[places] != real).any():
                return
            axes.append(padded)
    if axes:
        survey.distinct_shapes, survey.batches_seen = np.unique(np.stack(axes), axis=1).shape[1], len(axes[0])


def _measure_lengths(survey: Survey, lengths: RowLengths, order: list[list[int]], collate: Collate) -> None:
    most = Shape(*map(max, zip(*(batch.shape for batch in survey.records), strict=True)))
    first = collate(order[0]) if survey.distinct_shapes == 1 else None
    if isinstance(first, Mapping) and getattr(first.get("attention_mask"), "ndim", 0) == 2:  # Padded to one length.
        masks = (
            collate(rows)["attention_mask"] for rows in within_time(order[:_ROWS_MEASURED], _COLLATING_SECONDS / 3)
        )
        survey.lengths = dict(Counter(int(length) for mask in masks for length in mask.sum(1).tolist()))
    elif lengths.are_tokens:
        for name, counts, limit in (
            ("input_ids", survey.lengths, most.length),
            ("labels", survey.target_lengths, most.target),
        ):
            if limit and name in lengths.columns:
                values, numbers = np.unique(np.minimum(lengths.columns[name], limit), return_counts=True)
                counts.update(zip(values.tolist(), numbers.tolist(), strict=True))
    elif most.length or most.target:
        rows = [index for batch in order[:_ROWS_MEASURED] for index in batch][:_ROWS_MEASURED]
        shapes = [shape_of(collate([index]), 1) for index in within_time(rows, _COLLATING_SECONDS / 2)]
        survey.lengths = dict(Counter(shape.length for shape in shapes if shape.length))
        survey.target_lengths = dict(Counter(shape.target for shape in shapes if shape.target))
