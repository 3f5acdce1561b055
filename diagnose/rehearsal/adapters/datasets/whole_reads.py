"""Ends long reads of a big data set early: of rows that only repeat a sample, or into a shuffle buffer."""

import inspect
from typing import Any

import datasets
import numpy as np
import pyarrow as pa

from diagnose.records.evidence import Evidence
from diagnose.rehearsal.core import Hooks, JobCode, Mode
from diagnose.rehearsal.standins.row_maps import spread
from diagnose.rehearsal.standins.stretching import ROWS_READ, is_stretched, note_cut

_MANY_NUMBERS = 500_000  # A column of them is cheap, and jobs count classes in it.
_BUFFERED_ROWS = 1000


def _is_cheap(column: Any) -> bool:
    kind = column.source.data.schema.field(column.column_name).type
    return bool(pa.types.is_primitive(kind)) and len(column.source) <= _MANY_NUMBERS


def install(hooks: Hooks, mode: Mode, evidence: Evidence, code: JobCode) -> None:
    def thinned(data: Any) -> Any:
        note_cut(evidence)
        return spread(data, np.arange(ROWS_READ) * len(data) // ROWS_READ)

    @hooks.wrap(datasets.Dataset, "__iter__", "iter", "to_list", "to_dict", "to_pandas")
    def read_rows(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        return original(
            thinned(self) if is_stretched(self, evidence) and code.called_by_user() else self, *args, **kwargs
        )

    if column := getattr(datasets.arrow_dataset, "Column", None):

        @hooks.wrap(column, "__iter__", "__getitem__")
        def read_column(original: Any, self: Any, *key: Any) -> Any:
            is_whole = not key or (isinstance(key[0], slice) and key[0] == slice(None))
            if is_whole and is_stretched(self.source, evidence) and code.called_by_user() and not _is_cheap(self):
                self = column(thinned(self.source), self.column_name)
            return original(self, *key)

    @hooks.wrap(datasets.IterableDataset, "shuffle")
    def small_buffer(original: Any, *args: Any, **kwargs: Any) -> Any:
        bound = inspect.signature(original).bind(*args, **kwargs)
        if mode.data != "whole" and type(size := bound.arguments.get("buffer_size")) is int:
            bound.arguments["buffer_size"] = min(size, _BUFFERED_ROWS)
        return original(*bound.args, **bound.kwargs)
