"""Finds the longest records of files that are too big to load, in bounded memory and time."""

import heapq
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from diagnose.rehearsal.standins.raw_lengths import table_lengths

_KEPT = 16
_BLOCK = 8 * 2**20
_LONGEST_LINE = 16 * 2**20


@dataclass(frozen=True)
class _Part:
    """Some consecutive records."""

    lengths: Any
    records: Any  # Indexable, and gives what `_write` takes.
    share: float  # Of its file.


class _Lines:
    def __init__(self, block: bytes) -> None:
        self._block = block
        self.ends = np.append(np.flatnonzero(np.frombuffer(block, np.uint8)[:-1] == ord("\n")) + 1, len(block))

    def __getitem__(self, place: int) -> bytes:
        return self._block[self.ends[place - 1] if place else 0 : self.ends[place]].rstrip(b"\n") + b"\n"


class _Rows:
    def __init__(self, batch: Any) -> None:
        self._batch = batch

    def __getitem__(self, place: int) -> Any:
        return self._batch.take([place])  # A copy, since a slice would hold on to the batch.


def _of_rows(batch: Any, share: float) -> _Part:
    lengths = table_lengths(pa.Table.from_batches([batch])).values()
    return _Part(sum(lengths, np.zeros(len(batch), np.int64)), _Rows(batch), share)


def _parts(builder: str, path: str, delimiter: str) -> Iterator[_Part]:
    size = max(os.path.getsize(path), 1)
    if builder == "parquet":
        file = pq.ParquetFile(path, buffer_size=_BLOCK, pre_buffer=False)
        yield from (_of_rows(batch, len(batch) / file.metadata.num_rows) for batch in file.iter_batches(16384))
    elif builder == "csv":
        parsing = pyarrow.csv.ParseOptions(
            delimiter=delimiter, newlines_in_values=True, invalid_row_handler=lambda _: "skip"
        )
        reading = pyarrow.csv.ReadOptions(block_size=_BLOCK, use_threads=False)
        names = pyarrow.csv.open_csv(path, reading, parsing).schema.names
        as_text = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))  # Types may change later.
        yield from (_of_rows(batch, _BLOCK / size) for batch in pyarrow.csv.open_csv(path, reading, parsing, as_text))
    else:
        with open(path, "rb") as stream:
            while block := stream.read(_BLOCK) + stream.readline(_LONGEST_LINE):
                lines = _Lines(block)
                yield _Part(np.diff(lines.ends, prepend=0), lines, len(block) / size)


def write_longest(builder: str, paths: Sequence[str], destination: str, delimiter: str, seconds: float) -> float:
    """Write the longest records as a file of the same format. Returns the share of the data that was read."""
    deadline, total, read = time.monotonic() + seconds, sum(map(os.path.getsize, paths)), 0.0
    longest: list[tuple[int, float, Any]] = []
    for path, part in ((each, part) for each in paths for part in _parts(builder, each, delimiter)):
        for place in np.argsort(part.lengths)[-_KEPT:].tolist():
            if len(longest) < _KEPT or part.lengths[place] > longest[0][0]:
                entry = int(part.lengths[place]), read + place / len(part.lengths), part.records[place]
                (heapq.heappush if len(longest) < _KEPT else heapq.heapreplace)(longest, entry)
        read += part.share * os.path.getsize(path)
        if time.monotonic() > deadline:
            break
    else:
        read = total
    _write(builder, [record for _, _, record in longest], destination, delimiter)
    return min(read / total, 1.0)


def _write(builder: str, records: list[Any], destination: str, delimiter: str) -> None:
    if builder == "parquet":
        pq.write_table(pa.Table.from_batches(records), destination)
    elif builder == "csv":
        pyarrow.csv.write_csv(
            pa.Table.from_batches(records), destination, pyarrow.csv.WriteOptions(delimiter=delimiter)
        )
    else:
        with open(destination, "wb") as stream:
            stream.writelines(records)
