"""Reads the rows of a data set of any kind: all of them where that is cheap, and otherwise an even selection."""

import itertools
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch.utils.data import IterableDataset

from diagnose.rehearsal.core.tables import is_table, is_table_stream

LABELS = ("label", "labels")
_SECONDS = 0.15  # Of processor time, for rows that the job's own code makes.
_MOST_ROWS = 10_000
_MOST_BYTES = 16 * 2**20
_STREAM_ROWS = 999  # A rehearsal's shuffle buffer is longer, so these come in an order that the real run could have.
_SWEEPS = 16

Row = dict[str, Any]


@dataclass
class Rows:
    rows: list[Row] = field(default_factory=list)  # In the data set's order.
    total: int | None = None


def evenly(length: int, most: int) -> Any:
    count = min(length, most)
    return np.arange(count) * length // max(count, 1)


def stored_rows(dataset: Any, places: Any) -> Any:
    """Where these rows of a `datasets.Dataset` lie in its table."""
    from diagnose.rehearsal.standins.row_maps import spread

    return spread(dataset, places)._indices.column(0).to_numpy().astype(np.int64)


def take(dataset: Any, most: int, columns: list[str] | None = None) -> Any:
    """An even selection of a `datasets.Dataset`, as an Arrow table."""
    table = dataset.data.table if columns is None else dataset.data.table.select(columns)
    if table.nbytes <= 4 * _MOST_BYTES:
        return table.take(stored_rows(dataset, evenly(len(dataset), most)))
    # `take` would first join all of a column's chunks.
    most = min(most, _MOST_ROWS // 4, max(_MOST_BYTES * len(table) // dataset.data.nbytes, 1))
    return dataset.data.fast_gather(stored_rows(dataset, evenly(len(dataset), most))).select(table.column_names)


def _is_flat(kind: Any) -> bool:
    import pyarrow as pa

    return not pa.types.is_nested(getattr(kind, "value_type", kind))


def _plain(value: Any) -> Any:
    """A string, a number or an array. Anything else stays as it is."""
    if isinstance(value, str | int | float):
        return value
    with suppress(Exception):
        array = value.detach().numpy() if hasattr(value, "detach") else np.asarray(value)
        if array.dtype.kind in "biuf":
            return array if array.ndim else array.item()
    return value


def as_row(item: Any) -> Row:
    if isinstance(item, Mapping):
        return {str(name): _plain(value) for name, value in item.items()}
    if not isinstance(item, tuple) or not item:
        return {"0": _plain(item)}
    *inputs, last = map(_plain, item)
    row = {str(place): value for place, value in enumerate(inputs)}
    return row | {"label" if inputs and isinstance(last, int | float) else "last": last}


def _until_late(items: Iterator[Any]) -> Iterator[Any]:
    deadline = time.process_time() + _SECONDS
    with suppress(Exception):  # If a row cannot be made, the job's own reading reports that.
        for item in items:
            yield item
            if time.process_time() > deadline:
                return


def _read_stream(stream: Any) -> Rows:
    stream = getattr(stream, "dataset", stream)  # accelerate wraps it.
    if not is_table_stream(stream):
        return Rows()  # Other streams may be readable only once.
    end = object()
    items = list(_until_late(itertools.islice(itertools.chain(stream, [end]), _STREAM_ROWS)))
    rows = [as_row(item) for item in items if item is not end]
    return Rows(rows, len(rows) if len(rows) < len(items) else None)


def read(dataset: Any, most: int = _MOST_ROWS) -> Rows:
    if isinstance(dataset, IterableDataset) or not hasattr(dataset, "__len__"):
        return _read_stream(dataset)
    if is_table(dataset) and dataset.format["type"] != "custom" and all(map(_is_flat, dataset.data.schema.types)):
        table = take(dataset, min(most, max(_MOST_BYTES * len(dataset.data) // max(dataset.data.nbytes, 1), 1)))
        columns = [each.to_numpy() if hasattr(each.type, "value_type") else each.to_pylist() for each in table.columns]
        rows = [dict(zip(table.column_names, values, strict=True)) for values in zip(*columns, strict=True)]
        return Rows(rows, len(dataset))
    places = evenly(len(dataset), most).tolist()
    swept = (place for start in range(_SWEEPS) for place in places[start::_SWEEPS])  # In case the time runs out.
    found = dict(_until_late((place, as_row(dataset[place])) for place in swept))
    return Rows([found[place] for place in sorted(found)], len(dataset))


def class_of(row: Row) -> int | None:
    label = next((row[name] for name in LABELS if name in row), None)
    return int(label) if isinstance(label, int | float) and float(label).is_integer() else None


def real_tokens(row: Row, name: str = "input_ids") -> Any:
    """Without those that its attention mask hides. None if the row has no such tokens."""
    tokens, mask = row.get(name), row.get("attention_mask")
    if not isinstance(tokens, np.ndarray) or tokens.ndim != 1 or tokens.dtype.kind not in "iu":
        return None
    return tokens[mask != 0] if isinstance(mask, np.ndarray) and mask.shape == tokens.shape else tokens
