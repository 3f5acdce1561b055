"""Finds how long each row of a data set is, as cheaply as the data set allows."""

import math
import sys
import time
from collections.abc import Mapping, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import Subset, TensorDataset

_FETCH_SECONDS = 2.0
_MAX_COLUMNS = 6
_SAME_SHAPED = 64  # After this many equal rows of float tensors, such as images, the rest is taken to be alike.


@dataclass
class RowLengths:
    columns: dict[str, Any]  # For each field, an array with a length for each row. 0 for rows that were not seen.
    seen: int
    are_tokens: bool = False  # Rather than raw text, which only ranks the rows.


def row_lengths(dataset: Any) -> RowLengths:
    if isinstance(dataset, TensorDataset):
        return RowLengths({}, len(dataset))
    if isinstance(dataset, Subset):
        whole = row_lengths(dataset.dataset)
        columns = {name: each[np.asarray(dataset.indices)] for name, each in whole.columns.items()}
        return RowLengths(columns, whole.seen * len(dataset) // len(dataset.dataset), whole.are_tokens)
    if columns := _stored_lengths(dataset, len(dataset)):
        has_transform = getattr(dataset, "_format_type", None) == "custom"
        return RowLengths(columns, len(dataset), "input_ids" in columns and not has_transform)
    # A class of the user's own that tokenizes lazily usually holds its raw rows.
    for value in getattr(dataset, "__dict__", {}).values():
        columns |= {f"{len(columns)}.{name}": each for name, each in _stored_lengths(value, len(dataset)).items()}
    return RowLengths(columns, len(dataset)) if columns else _fetched_lengths(dataset)


def _stored_lengths(rows: Any, count: int) -> dict[str, Any]:
    """Lengths that can be read without running the job's code."""
    datasets = sys.modules.get("datasets")
    if datasets and isinstance(rows, datasets.Dataset) and len(rows) == count:
        from diagnose.rehearsal.standins.raw_lengths import stored_rows, table_lengths

        positions = stored_rows(rows)
        return {name: each[positions] for name, each in table_lengths(rows.data.table).items()}
    if type(rows).__name__ == "DataFrame" or isinstance(rows, Mapping):
        found = ((name, _stored_lengths(rows[name], count).get("")) for name in list(rows.keys())[:50])
        return {str(name): lengths for name, lengths in found if lengths is not None}
    if type(rows).__name__ in ("Series", "Column") or (isinstance(rows, np.ndarray) and rows.dtype == object):
        rows = list(rows)
    if not isinstance(rows, list | tuple) or len(rows) != count or not count:
        return {}
    names = list(_lengths(rows[0]))[:_MAX_COLUMNS]
    measured = list(map(_lengths, rows)) if names else []
    return {name: np.array([each.get(name, 0) for each in measured], np.int32) for name in names}


def _lengths(row: Any) -> dict[str, int]:
    fields = row.items() if isinstance(row, Mapping) else enumerate(row) if isinstance(row, tuple) else [("", row)]
    return {str(name): size for name, value in fields if (size := _size(value)) is not None}


def _size(value: Any) -> int | None:
    if isinstance(value, torch.Tensor | np.ndarray):
        return math.prod(value.shape) if value.ndim else None
    if isinstance(value, list) and value and isinstance(value[0], dict):  # The turns of a conversation.
        return sum(len(str(each)) for each in value)
    return len(value) if isinstance(value, Sized) else None


def _fetched_lengths(dataset: Any) -> RowLengths:
    count, deadline = len(dataset), time.monotonic() + _FETCH_SECONDS
    stride = next(step for step in range(int(count * 0.618) + 1, 2 * count + 2) if math.gcd(step, count) == 1)
    columns: dict[str, Any] = {}
    kinds, seen = set(), 0
    for seen in range(1, count + 1):  # From all through the data, whenever the time runs out.
        index = seen * stride % count
        lengths = _lengths(dataset[index])
        kinds.add(tuple(lengths.values()))
        for name, length in lengths.items():
            if name not in columns:
                columns[name] = np.zeros(count, np.int32)
            columns[name][index] = length
        if time.monotonic() > deadline or (seen == _SAME_SHAPED and len(kinds) == 1 and "input_ids" not in lengths):
            break
    return RowLengths(columns, seen, "input_ids" in columns and seen == count)
