"""Cuts a sample from all through a big data file, at record boundaries, and says what share of the file that is."""

import bz2
import codecs
import csv
import gzip
import io
import json
import lzma
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any

from diagnose.records.sizes import KIB, MIB
from diagnose.rehearsal.standins import zstandard_files
from diagnose.rehearsal.standins.json_objects import write_object

PACKING = 4  # About how much larger the content of a compressed file is.

BUILDERS = {".csv": "csv", ".tsv": "csv", ".json": "json", ".jsonl": "json", ".parquet": "parquet", ".txt": "text"}
_BLOCKS = 64
_SMALLEST_BLOCK = 512
_LONGEST_RECORD = 16 * MIB
_GROUPS_READ = 16
_GROUP_ROWS = 256  # Of a Parquet sample. Readers hold a group at a time, which must not look like growth.
_FORMATS = {
    **dict.fromkeys((".txt", ".text", ".raw", ".tokens", ".src", ".tgt", ".source", ".target", ".conll"), "text"),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "json"),
    **dict.fromkeys((".csv", ".tsv"), "csv"),
    ".parquet": "parquet",
}
_PACKERS: dict[str, tuple[Any, dict[str, int]]] = {
    ".gz": (gzip, {"compresslevel": 1}),
    ".bz2": (bz2, {}),
    ".xz": (lzma, {"preset": 0}),
    ".zst": (zstandard_files, {}),
}
_NOT_CUT = (".zip", ".tar", ".lz4")
_BETWEEN_ITEMS = re.compile(r"\s*,\s*")


@dataclass(frozen=True)
class Sample:
    rows: int
    share: float  # Of the file's records. Estimated from bytes, except for Parquet.


def options_to_load(path: str) -> dict[str, str] | None:
    """The arguments of `load_dataset` for a file, if its name tells its format."""
    suffixes = ["." + part for part in os.path.basename(path).lower().split(".")[1:]][-2:]  # As in .jsonl.gz
    if suffix := next(filter(BUILDERS.__contains__, reversed(suffixes)), None):
        return {"path": BUILDERS[suffix], "data_files": path} | ({"delimiter": "\t"} if suffix == ".tsv" else {})
    return None


def format_of(path: str) -> str | None:
    stem, suffix = os.path.splitext(path.lower())
    return _FORMATS.get(os.path.splitext(stem)[1] if suffix in _PACKERS else suffix)


def is_packed(path: str) -> bool:
    return path.lower().endswith(tuple(_PACKERS))


def can_scan(path: str) -> bool:
    """Whether its records can be told apart without parsing all that comes before them."""
    with open(path, "rb") as stream:
        is_one_value = format_of(path) == "json" and (_opens_an_array(stream.read(64 * KIB)) or is_one_object(path))
        return not is_packed(path) and not is_one_value


def is_one_object(path: str) -> bool:
    """As opposed to JSON Lines, which has one on each line."""
    with open(path, "rb") as stream:
        if not stream.read(KIB).removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{"):
            return False
        stream.seek(0)
        return not (_is_json_value(_first_line(stream)) and stream.read(64 * KIB).strip())


def _first_line(stream: IO[bytes]) -> bytes:
    """With the empty lines before it."""
    first = stream.readline(_LONGEST_RECORD)
    while (
        not first.removeprefix(codecs.BOM_UTF8).strip()
        and len(first) < KIB
        and (line := stream.readline(_LONGEST_RECORD))
    ):
        first += line
    return first


def sample_file(
    kind: str, source: str, destination: str, size: int, delimiter: str | None = None, scratch: str | None = None
) -> Sample | None:
    """Write the records of about `size` bytes of the file as it is stored. None if it cannot be cut.

    What takes long to find out about the file is kept in `scratch`.
    """
    if source.endswith(_NOT_CUT):
        return None
    with suppress(OSError, ValueError, EOFError, ImportError, lzma.LZMAError):  # The job's reader says what is wrong.
        if kind == "parquet":
            return _sample_parquet(source, destination, size)
        if not is_packed(source):
            with open(source, "rb") as stream, open(destination, "wb") as sample:
                if kind == "json" and is_one_object(source):
                    rows, share = write_object(stream, sample, stream.read(KIB).index(b"{"), size, scratch)
                    return Sample(rows, share) if rows else None
                return _sample_text(kind, stream, sample, size, delimiter, spread=True)
        packer, quickly = _PACKERS[os.path.splitext(source.lower())[1]]
        with open(source, "rb") as stored, packer.open(stored) as stream:  # It can only be read from its start.
            unpacked = 0  # Readers run ahead of what they give, which must be little beside what was read.
            while stored.tell() < 2 * MIB and unpacked < 64 * MIB and (block := stream.read(MIB)):
                unpacked += len(block)
            ratio = unpacked / stored.tell()
            stream.seek(0)
            with packer.open(destination, "wb", **quickly) as sample:
                cut = _sample_text(kind, stream, sample, int(size * ratio), delimiter, spread=False)
                return cut and Sample(cut.rows, min(sample.tell() / ratio / os.path.getsize(source), 1.0))
    return None


def _sample_text(
    kind: str, stream: IO[bytes], sample: IO[bytes], size: int, delimiter: str | None, spread: bool
) -> Sample | None:
    head = stream.read(64 * KIB)
    total = stream.seek(0, os.SEEK_END) if spread else size
    stream.seek(0)
    if b"\0" in head:  # UTF-16, or not text at all.
        return None
    rows: int | None
    if kind == "json" and _opens_an_array(head):
        rows = _write_items(stream, sample, size, total)
    else:
        first = _first_line(stream) if kind == "json" else stream.readline(_LONGEST_RECORD)
        if kind == "json" and (not _is_json_value(first) or len(first) == total):
            return None
        if not first.endswith(b"\n"):  # One endless line, as in text8.
            sample.write(first[:size].rpartition(b" ")[0])
            return Sample(1, sample.tell() / total) if kind == "text" and sample.tell() else None
        rows = _write_lines(stream, sample, size, total, first, _whole_records(kind, first, delimiter))
    return Sample(rows, min(sample.tell() / total, 1.0)) if rows else None


def _block_starts(size: int, total: int, record: int) -> tuple[int, list[int]]:
    count = min(max(size // max(4 * record, _SMALLEST_BLOCK), 1), _BLOCKS) if size < total else 1
    block = size // count
    return block, [(total - block) * number // max(count - 1, 1) for number in range(count)]


def _write_lines(
    stream: IO[bytes], sample: IO[bytes], size: int, total: int, first: bytes, whole: Callable[[bytes], bytes]
) -> int:
    sample.write(first)
    block, starts = _block_starts(size, total, len(first))
    rows = 1
    for start in starts:
        if start > stream.tell():
            stream.seek(start - 1)
            stream.readline(_LONGEST_RECORD)  # To the next line start.
        lines = whole(stream.read(block) + stream.readline(_LONGEST_RECORD))
        rows += lines.count(b"\n")
        sample.write(lines)
    return rows


def _whole_records(kind: str, header: bytes, delimiter: str | None) -> Callable[[bytes], bytes]:
    if kind != "csv":
        return lambda lines: lines
    separator = delimiter or max(",\t;|", key=header.decode("latin-1").count)
    return lambda lines: _whole_csv_records(lines, header, separator)


def _opens_an_array(head: bytes) -> bool:
    """JSON Lines may hold an array on each line."""
    first, _, rest = head.removeprefix(codecs.BOM_UTF8).lstrip().partition(b"\n")
    return first.startswith(b"[") and not (rest.strip() and _is_json_value(first))


def _is_json_value(line: bytes) -> bool:
    try:
        json.loads(line)
    except ValueError:
        return False
    return line.endswith(b"\n")


def _items(text: str, position: int) -> Iterator[tuple[Any, int]]:
    """The items of a JSON array from here on, each with its end, as far as they are whole."""
    decode = json.JSONDecoder().raw_decode
    with suppress(ValueError):
        while True:
            item, end = decode(text, position)
            comma = _BETWEEN_ITEMS.match(text, end)
            if comma or text[end : end + 64].lstrip().startswith("]"):
                yield item, end
            if not comma:
                return
            position = comma.end()


def _write_items(stream: IO[bytes], sample: IO[bytes], size: int, total: int) -> int | None:
    """Latin-1 keeps every byte, and JSON's punctuation is ASCII."""
    head = stream.read(MIB).decode("latin-1")
    opening = len(head) - len(head[head.index("[") + 1 :].lstrip())
    first, first_end = next(_items(head, opening), (None, 0))
    if not first_end:
        return None
    # Only an object's keys tell it from what is nested inside it, so other arrays are read from their start.
    block, starts = _block_starts(size, total if isinstance(first, dict) else size, first_end - opening)
    sample.write(head[:opening].encode("latin-1"))
    rows = written_to = 0
    for start in starts:
        stream.seek(start := max(start, written_to))
        text = stream.read(block + 2 * first_end).decode("latin-1")
        for position in (found.end() for found in re.finditer(r",\s*(?=\{)", text)) if start else [opening]:
            item = next(_items(text, position), (None,))[0]
            if not start or (isinstance(item, dict) and item.keys() == set(first or ())):
                ends = [end for _, end in _items(text, position)]
                sample.write(b",\n" * bool(rows) + text[position : ends[-1]].encode("latin-1"))
                rows, written_to = rows + len(ends), start + ends[-1]
                break
    sample.write(b"\n]\n")
    return rows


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
    # Tab-separated files often hold stray quotes, and no quoting.
    is_plain = all(line.count(delimiter) == width - 1 for line in lines if line.strip())
    return block if is_plain else b""


def _sample_parquet(source: str, destination: str, size: int) -> Sample | None:
    import pyarrow.parquet as pq  # Other formats must work without it.

    file = pq.ParquetFile(source, buffer_size=MIB)
    total = file.metadata.num_rows
    if not total:
        return None
    groups = sorted({number * (file.num_row_groups - 1) // (_GROUPS_READ - 1) for number in range(_GROUPS_READ)})
    wanted = max(total * size // os.path.getsize(source), len(groups))
    if wanted > sum(file.metadata.row_group(group).num_rows for group in groups):
        groups = list(range(file.num_row_groups))
    rows = 0
    with pq.ParquetWriter(destination, file.schema_arrow) as writer:
        for number, group in enumerate(groups, 1):
            for batch in file.iter_batches(_GROUP_ROWS, [group], use_threads=False):
                if (missing := wanted * number // len(groups) - rows) <= 0:
                    break
                writer.write_batch(batch[:missing])
                rows += min(len(batch), missing)
    return Sample(rows, rows / total)
