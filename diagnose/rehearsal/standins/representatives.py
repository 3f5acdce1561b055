"""Chooses the rows of a big data set that stand for the others.

Each row is represented by a sampled row near it that has the same values in every categorical column. So sorted
files, rare classes and class counts all survive.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from diagnose.records.evidence import IGNORE_INDEX
from diagnose.rehearsal.standins.raw_lengths import table_lengths
from diagnose.rehearsal.standins.row_maps import distinct_rows

_MAX_CATEGORIES = 1000
_MAX_SCAN_BYTES = 2**29
_LENGTH_STEP = 0.02  # Rows of one group differ in length by at most this share.
_LONGEST_ROWS = 32


def _categories(table: Any, name: str, rows: Any) -> Any:
    """A code for each row's value, or None unless the column holds a few scalar values."""
    column = table.column(name)
    if pa.types.is_nested(column.type) or pa.types.is_null(column.type) or column.nbytes > _MAX_SCAN_BYTES:
        return None
    if pc.count_distinct(column.slice(0, 4 * _MAX_CATEGORIES)).as_py() > _MAX_CATEGORIES:
        return None
    values = pc.unique(column)
    return pc.index_in(column, values).to_numpy()[rows] if len(values) <= _MAX_CATEGORIES else None


def _extreme_rows(table: Any, name: str) -> list[int]:
    """The rows that hold the lowest and highest entry of a column of integer lists, such as tags."""
    column = table.column(name)
    is_list = pa.types.is_list(column.type) or pa.types.is_large_list(column.type)
    if not is_list or not pa.types.is_integer(column.type.value_type) or column.nbytes > _MAX_SCAN_BYTES:
        return []
    values, owners = pc.list_flatten(column), pc.list_parent_indices(column)
    bounds = pc.min_max(values.filter(pc.not_equal(values.cast(pa.int64()), IGNORE_INDEX))).values()
    return [owners[pc.index(values, bound).as_py()].as_py() for bound in bounds if bound.is_valid]


def representatives(dataset: Any, limit: int, by_length: bool = False) -> tuple[Any, Any]:
    """The positions of the sampled rows, and for each row of the table the place of its representative among them.

    With `by_length`, a representative has nearly its row's raw length, and the longest rows stand for themselves.
    """
    table = dataset.data.table
    rows, first_position = distinct_rows(dataset)
    places = np.zeros(len(table), np.int64)
    if len(rows) <= 2 * limit:
        places[rows] = np.arange(len(rows))
        return first_position, places
    group = np.zeros(len(rows), np.int64)
    columns = [codes for name in table.column_names if (codes := _categories(table, name, rows)) is not None]
    for codes in sorted(columns, key=lambda codes: codes.max()):
        finer = np.unique(group * (codes.max() + 1) + codes, return_inverse=True)[1]
        if finer.max() < _MAX_CATEGORIES:
            group = finer
    lengths = [each[rows] for each in table_lengths(table).values()] if by_length else []
    if lengths:
        steps = (np.log1p(sum(lengths), dtype=np.float32) / _LENGTH_STEP).astype(np.int64)
        finer = group * (steps.max() + 1) + steps
        group = finer if np.count_nonzero(np.bincount(finer)) < _MAX_CATEGORIES else steps
    order = np.argsort(group.astype(np.min_scalar_type(group.max())), kind="stable")  # Narrow types sort faster.
    chosen = np.zeros(len(rows), bool)
    chosen[:: -(-len(rows) // limit)] = True
    chosen[1:] |= np.diff(group[order]) != 0
    for codes in columns:  # Columns that made too many groups still show each of their values.
        chosen[np.unique(codes[order], return_index=True)[1]] = True
    chosen |= np.isin(rows[order], [row for name in table.column_names for row in _extreme_rows(table, name)])
    is_long = np.zeros(len(rows), bool)
    for each in lengths:
        is_long[np.argpartition(each, -min(_LONGEST_ROWS, len(each)))[-_LONGEST_ROWS:]] = True
    alone = is_long[order] & ~chosen
    place = np.empty(len(rows), np.int64)
    place[order] = np.maximum.accumulate(np.where(chosen, np.cumsum(chosen | alone) - 1, 0))
    chosen |= alone
    place[order[alone]] = (np.cumsum(chosen) - 1)[alone]
    positions = first_position[order[chosen]]
    by_position = np.argsort(positions)
    places[rows] = np.argsort(by_position)[place]
    return positions[by_position], places
