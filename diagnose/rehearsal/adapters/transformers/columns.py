"""Describes the columns of a data set of any kind from its first rows."""

import itertools
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal

from torch.utils.data import IterableDataset

from diagnose.records.evidence import Column
from diagnose.rehearsal.core.tables import is_table, is_table_stream

_ROWS = 64
_MAX_VALUES = 50


def _kind(value: Any) -> tuple[Literal["int", "float", "bool", "str", "other"], int]:
    depth = 0
    value = value.tolist() if hasattr(value, "tolist") and getattr(value, "ndim", 0) <= 1 else value
    while isinstance(value, list) and value:
        value, depth = value[0], depth + 1
    kinds: dict[type, Literal["int", "float", "bool", "str"]] = {bool: "bool", int: "int", float: "float", str: "str"}
    return kinds.get(type(value), "other"), depth


def describe_columns(dataset: Any) -> list[Column]:
    rows: list[Any] = []
    with suppress(Exception):  # If a row cannot be made, training reports that.
        if is_table(dataset):
            rows = list(dataset.with_format(None).select(range(min(1, len(dataset)))))
        elif not isinstance(dataset, IterableDataset):
            rows = [dataset[index] for index in range(min(1, len(dataset)))]
        elif is_table_stream(dataset):  # Other streams may be readable only once.
            rows = list(itertools.islice(dataset, 1))
    if not rows or not isinstance(rows[0], Mapping):
        return []
    columns = [Column(str(name), *_kind(value)) for name, value in rows[0].items()]
    for column in columns:
        if is_table(dataset) and column.name in ("label", "labels") and dataset.data.column(column.name).null_count:
            column.missing = dataset.with_format("arrow", [column.name])[:].column(0).null_count
        if is_table(dataset) and column.depth == 0 and column.kind in ("int", "bool", "str"):
            stored = dataset.data.column(column.name)
            if (
                len(stored.slice(0, _ROWS * 4).unique()) <= _MAX_VALUES
                and len(values := stored.unique()) <= _MAX_VALUES
            ):
                column.distinct = len(values)
    return columns
