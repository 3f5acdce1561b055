"""Cuts a sample from all through a big data file, at record boundaries, and estimates its number of rows."""

import csv
import io
import json
import os

import pyarrow as pa
import pyarrow.parquet as pq

_BLOCKS = 64


def sample_file(builder: str, source: str, destination: str, size: int, delimiter: str) -> float | None:
    """Write about `size` bytes of records. Returns how many times bigger the source is, or None if it cannot."""
    if source.endswith((".gz", ".bz2", ".xz", ".zst", ".zip", ".tar", ".lz4")):
        return None
    if builder == "parquet":
        return _sample_parquet(source, destination)
    total = os.path.getsize(source)
    with open(source, "rb") as stream, open(destination, "wb") as sample:
        first = stream.readline(2**24)
        if builder == "json" and not _is_json_object(first):
            return None
        sample.write(first)
        block = max(size // _BLOCKS, 4 * len(first))
        last_start = max(total - block, len(first))
        position = len(first)
        for number in range(_BLOCKS):
            start = max(position, last_start * number // (_BLOCKS - 1))
            stream.seek(start - 1)
            stream.readline()  # To the next line start.
            lines = stream.read(block) + stream.readline()
            position = stream.tell()
            sample.write(_whole_csv_records(lines, first, delimiter) if builder == "csv" else lines)
        return total / sample.tell()


def _is_json_object(line: bytes) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except ValueError:
        return False


def _whole_csv_records(block: bytes, header: bytes, delimiter: str) -> bytes:
    """A quoted field may span lines, so a block starts at the first line from which its records parse."""
    lines = io.StringIO(block.decode("latin-1"), newline="").readlines()
    width = len(next(csv.reader([header.decode("latin-1")], delimiter=delimiter)))
    for start in range(min(len(lines), 200)):
        reader, end = csv.reader(lines[start:], delimiter=delimiter, strict=True), 0
        try:
            for record in reader:
                inside_quotes = "".join(lines[start + end : start + reader.line_num]).count('"') % 2
                if record and (len(record) != width or (inside_quotes and not end)):
                    break
                end = reader.line_num
        except csv.Error:
            pass
        if end > (len(lines) - start) // 2:
            return "".join(lines[start : start + end]).encode("latin-1")
    return b""


def _sample_parquet(source: str, destination: str) -> float:
    file = pq.ParquetFile(source)
    groups = sorted({number * (file.num_row_groups - 1) // 15 for number in range(16)})
    batches = [batch for group in groups for batch in [next(file.iter_batches(256, [group]), None)] if batch]
    table = pa.Table.from_batches(batches, file.schema_arrow)
    pq.write_table(table, destination)
    return float(file.metadata.num_rows / max(len(table), 1))
