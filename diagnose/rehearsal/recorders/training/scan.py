"""Finds the batch field that feeds the loss, then puts the rest of the data through the job's own collator."""

import itertools
import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import IterableDataset

from diagnose.records.evidence import Targets
from diagnose.rehearsal.core.tables import is_table
from diagnose.rehearsal.core.tensors import tensors_in
from diagnose.rehearsal.recorders.training.losses import LossCall, shifted
from diagnose.rehearsal.recorders.training.targets import TargetCounter

_STREAM_ROWS = 512
_SAMPLE_ROWS = 2000


@dataclass(frozen=True, eq=False)
class Batch:
    fields: dict[str, Any]
    dataset: Any
    collate: Any
    size: int | None  # None if the loader does not batch rows in the usual way.


@dataclass(frozen=True)
class Link:
    """How a batch becomes the arguments of the loss."""

    target: str
    dropped_positions: int  # 1 where the loss shifts the targets.
    shorter: bool  # The shift makes rows shorter, rather than padding them.
    tokens: str | None
    mask: str | None


def _equal(field: Any, other: Any) -> bool:
    if other is None or field.numel() != other.numel():
        return False
    return bool(torch.equal(field.flatten().double().nan_to_num(math.pi), other.flatten().double().nan_to_num(math.pi)))


def _as_target(field: Any, dropped: int, shorter: bool, ignore_index: int) -> Any:
    return shifted(field, dropped, field.shape[1] - shorter, ignore_index) if dropped else field


def find_link(batch: Batch, call: LossCall) -> Link | None:
    def key_of(tensor: Any) -> str | None:
        keys = (key for key, field in batch.fields.items() if "label" not in key and _equal(field, tensor))
        return next(keys, None)

    tokens, mask = key_of(call.source.tokens), key_of(call.source.mask)
    for key in sorted(batch.fields, key=lambda key: ("label" not in key, key in (tokens, mask))):
        field = batch.fields[key]
        for dropped, shorter in ((0, False), (1, False), (1, True))[: 3 if field.dim() == 2 else 1]:
            if _equal(_as_target(field, dropped, shorter, call.loss.ignore_index), call.target):
                return Link(key, dropped, shorter, tokens, mask)
    return None


def _plan(dataset: Any, size: int) -> tuple[Iterator[list[Any]], int | None]:
    """Batches of rows from all through the data, and how many rows make the scan complete."""
    if isinstance(dataset, IterableDataset):
        rows = itertools.islice(iter(dataset), _STREAM_ROWS)
        return iter(lambda: list(itertools.islice(rows, size)), []), None
    positions: Any = range(len(dataset))
    if is_table(dataset):
        from diagnose.rehearsal.standins.representatives import representatives

        # One row of each class comes first, in case the time runs out.
        positions = list(
            dict.fromkeys(n for limit in (1, _SAMPLE_ROWS) for n in representatives(dataset, limit)[0].tolist())
        )
    count = -(-len(positions) // size)
    fetch = getattr(dataset, "__getitems__", None) or (lambda indices: [dataset[index] for index in indices])
    return (fetch(list(positions[start::count])) for start in range(count)), len(positions)


def scan(
    batch: Batch, link: Link, counter: TargetCounter, ignore_index: int, per_token: bool, seconds: float
) -> Targets | None:
    if batch.size is None:
        return None
    deadline = time.monotonic() + seconds
    batches, needed = _plan(batch.dataset, batch.size)
    missing = done = 0
    try:
        for rows in batches:
            present = [row for row in rows if not _lacks_label(row, link.target)]
            missing += len(rows) - len(present)
            if present:
                _count(batch, link, counter, present, ignore_index, per_token)
            done += len(rows)
            if time.monotonic() > deadline:
                break
    except Exception:  # The job may never group its rows this way. The coverage says how far the scan got.
        pass
    targets = counter.result()
    targets.missing += missing
    targets.total_rows = None if needed is None else len(batch.dataset)
    targets.whole_column = done == needed
    return targets if done else None


def _lacks_label(row: Any, key: str) -> bool:
    return isinstance(row, Mapping) and any(name in row and row[name] is None for name in (key, "label"))


def _count(batch: Batch, link: Link, counter: TargetCounter, rows: list[Any], ignore: int, per_token: bool) -> None:
    originals = [dict(row) if isinstance(row, Mapping) else row for row in rows]  # Collators pop keys.
    fields = dict(tensors_in(batch.collate([dict(row) if type(row) is dict else row for row in rows])))
    field = fields[link.target]
    target = _as_target(field, link.dropped_positions, link.shorter, ignore)
    if not per_token or target.dim() != 2:
        counter.add_values(target)
        return
    counter.add_tokens(target, fields.get(link.tokens or "?"), fields.get(link.mask or "?"))
    if len(field) == len(originals):
        mask = fields.get(link.mask or "?")
        supervised = (field != ignore) & (mask.bool() if mask is not None and mask.shape == field.shape else True)
        for row, count in zip(originals, supervised.sum(1).tolist(), strict=True):
            counter.add_unmasked(row, count)
