"""Cuts a JSON file that is one big object: each long list or mapping in it keeps the same share of its first items."""

import hashlib
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from diagnose.records.sizes import MIB
from diagnose.system.whole_files import written_aside

Span = list[int]  # Of a long list or mapping: where its bracket opens, where it closes, and its items.

_BLOCK = 2 * MIB
_FEW_ITEMS = 64  # More are records. Fewer are the file's layout, such as its splits or columns.
_LARGE = 0.02  # Of the file.
_DEEPEST = 4
_SECONDS = 30.0
_IS_MARK = bytes(each in b'"{}[],' for each in range(256))


def _marks(stream: IO[bytes], start: int, deadline: float) -> Iterator[tuple[Any, Any, Any]]:
    """A block at a time, to the end of the value at `start`: the places of the brackets and commas that lie outside
    strings, the depth after each, and how each changes it."""
    depth = in_string = 0
    while True:
        stream.seek(start)
        block = stream.read(_BLOCK)
        while block.endswith(b"\\") and (more := stream.read(1)):
            block += more
        if not block or time.monotonic() > deadline:
            raise ValueError("its end was not reached")
        if b"\\" in block:
            block = block.replace(b"\\\\", b"  ").replace(b'\\"', b"  ")
        places = np.flatnonzero(np.frombuffer(block.translate(_IS_MARK), bool))
        marks = np.frombuffer(block, np.uint8)[places]
        is_quote = marks == ord('"')
        is_outside = ~is_quote & (np.logical_xor.accumulate(is_quote) == bool(in_string))
        in_string ^= int(is_quote.sum()) % 2
        places, marks = places[is_outside] + start, marks[is_outside] | 32  # That makes square brackets curly.
        changes = (marks == ord("{")).astype(np.int8) - (marks == ord("}"))
        depths = depth + np.cumsum(changes)
        ends = np.flatnonzero(depths == 0)[:1] + 1
        yield tuple(each[: ends[0]] if len(ends) else each for each in (places, depths, changes))
        if len(ends):
            return
        start, depth = start + len(block), int(depths[-1]) if len(depths) else depth


def _spans(stream: IO[bytes], start: int, least: float, deadline: float, levels: int) -> list[Span] | None:
    """Of the lists and mappings in the one at `start`. None if that holds records itself."""
    children: list[Span] = []
    items = commas = 0
    for places, depths, changes in _marks(stream, start, deadline):
        if (items := items + int(((depths == 1) & (changes == 0)).sum())) > _FEW_ITEMS:
            return None
        inner = commas + np.cumsum((depths == 2) & (changes == 0))
        for at in np.flatnonzero((depths == 2) & (changes > 0) | (depths == 1) & (changes < 0)):
            if changes[at] > 0:
                children.append([int(places[at]), 0, int(inner[at])])
            else:
                children[-1][1:] = int(places[at]), int(inner[at]) - children[-1][2] + 1
        commas = int(inner[-1]) if len(inner) else commas
    spans = []
    for child in children:
        if child[2] > _FEW_ITEMS:
            spans.append(child)
        elif child[1] - child[0] > least:  # A few large records are cut too, if nothing inside them can be.
            inside = _spans(stream, child[0], least, deadline, levels - 1) if levels and child[2] <= 16 else None
            spans += inside or [child]
    return spans


def _long_spans(stream: IO[bytes], start: int, total: int, scratch: str | None) -> list[Span] | None:
    """Finding them reads the whole file, so the check's later runs get them from the first."""
    status = os.fstat(stream.fileno())
    name = hashlib.sha1(repr((status.st_dev, status.st_ino, status.st_mtime_ns, total)).encode()).hexdigest()
    notes = Path(scratch, f"spans-{name}.json") if scratch else None
    if notes and notes.exists():
        known: list[Span] | None = json.loads(notes.read_bytes())
        return known
    try:
        spans = _spans(stream, start, total * _LARGE, time.monotonic() + _SECONDS, _DEEPEST)
    except ValueError:
        spans = []
    if spans:  # A column of labels is small, and must stay as long as its texts. A list of classes must stay whole.
        lengths = {items for first, last, items in spans if last - first > total * _LARGE}
        spans = [each for each in spans if each[2] in lengths]
    if notes:
        with written_aside(notes) as partial:
            partial.write_text(json.dumps(spans))
    return spans


def _commas(stream: IO[bytes], start: int) -> Iterator[int]:
    for places, depths, changes in _marks(stream, start, time.monotonic() + _SECONDS):
        yield from places[(depths == 1) & (changes == 0)].tolist()


def _copy(stream: IO[bytes], sample: IO[bytes], start: int, end: int) -> None:
    stream.seek(start)
    for place in range(start, end, _BLOCK):
        sample.write(stream.read(min(_BLOCK, end - place)))


def write_object(stream: IO[bytes], sample: IO[bytes], start: int, size: int, scratch: str | None) -> tuple[int, float]:
    """The object opens at `start`. Returns the records that were written, and their share of all."""
    total = stream.seek(0, os.SEEK_END)
    spans = _long_spans(stream, start, total, scratch)
    if spans is None:
        rows, end = next(((n, at) for n, at in enumerate(_commas(stream, start), 1) if at >= size), (0, 0))
        _copy(stream, sample, 0, end)
        sample.write(b"}\n")
        return rows, end / total
    if sum(last - first for first, last, _ in spans) < total / 2:
        return 0, 1.0
    written, longest = 0, max(items for _, _, items in spans)
    for first, last, items in spans:
        wanted = max(items * size // total, 1)
        _copy(
            stream, sample, written, next((at for n, at in enumerate(_commas(stream, first), 1) if n == wanted), last)
        )
        written = last
    _copy(stream, sample, written, total)
    # The first records may be longer or shorter than the rest, and memory follows their bytes.
    return max(longest * size // total, 1), sample.tell() / total
