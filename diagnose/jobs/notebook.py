"""A Jupyter notebook as one source. Edits are spliced into its JSON, so outputs and layout stay as they are."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Self

from diagnose.errors import UsageError
from diagnose.jobs.magics import mask_cell
from diagnose.jobs.source import Edit, Source, splice, split_lines, unified_diff

_DECODER = json.JSONDecoder()
_SEPARATORS = re.compile(r"[\s,:]*")


@dataclass(frozen=True)
class _Cell:
    number: int  # From 1, counting cells of every type.
    text: str
    start: int  # Of the `source` value in the JSON.
    end: int

    @property
    def terminated(self) -> str:
        return self.text if self.text.endswith("\n") else self.text + "\n"


def _children(document: str, start: int) -> Iterator[tuple[int, int]]:
    """The spans of the items of the array at `start`, or of an object's keys and values in turn."""
    position = start + 1
    while True:
        gap = _SEPARATORS.match(document, position)
        position = gap.end() if gap else position
        if document[position] in "]}":
            return
        end = _DECODER.raw_decode(document, position)[1]
        yield position, end
        position = end


def _member(document: str, start: int, name: str) -> tuple[int, int]:
    spans = list(_children(document, start))
    return {json.loads(document[a:b]): value for (a, b), value in zip(spans[::2], spans[1::2], strict=True)}[name]


class Notebook(Source):
    def _decode(self) -> str:
        self._encoding = json.detect_encoding(self.raw)
        try:
            self._document = self.raw.decode(self._encoding)
            cells = json.loads(self._document)["cells"]
            spans = _children(self._document, _member(self._document, self._document.index("{"), "cells")[0])
            self._cells = [
                _Cell(number, "".join(cell["source"]), *_member(self._document, start, "source"))
                for number, (cell, (start, _)) in enumerate(zip(cells, spans, strict=True), 1)
                if cell["cell_type"] == "code"
            ]
        except (UnicodeError, json.JSONDecodeError, RecursionError) as error:
            raise UsageError(f"{self.path.name} is not valid JSON ({error}). Open and save it in Jupyter.") from None
        except (KeyError, TypeError, ValueError, IndexError):
            raise UsageError(f"{self.path.name} is not a version 4 notebook. Open and save it in Jupyter.") from None
        return "".join(cell.terminated for cell in self._cells)

    @property
    def interactive(self) -> bool:
        return True

    @cached_property
    def code(self) -> str:
        return "".join(line for cell in self._cells for line in mask_cell(split_lines(cell.terminated)))

    @cached_property
    def _cell_starts(self) -> list[int]:
        return list(accumulate((len(cell.terminated) for cell in self._cells), initial=0))[:-1]

    def position(self, line: int) -> tuple[int | None, int]:
        line = min(line, len(self.lines))
        index = bisect_right(self._cell_starts, self.line_starts[line - 1]) - 1
        return self._cells[index].number, line - self.line_at(self._cell_starts[index]) + 1

    def edited(self, edits: Sequence[Edit]) -> Self:
        replacements = []
        for cell, start in zip(self._cells, self._cell_starts, strict=True):
            own = [
                replace(edit, start=edit.start - start, end=edit.end - start)
                for edit in edits
                if start <= edit.start < start + len(cell.terminated)
            ]
            if own:
                text = splice(cell.terminated, own)
                text = text if cell.text.endswith("\n") else text.removesuffix("\n")
                replacements.append(Edit(str(self.path), cell.start, cell.end, self._serialise(cell, text)))
        return type(self)(self.path, splice(self._document, replacements).encode(self._encoding))

    def _serialise(self, cell: _Cell, text: str) -> str:
        """Write a cell's source in the layout that it had."""
        document = self._document
        escape = document.isascii()
        if document[cell.start] == '"':
            return json.dumps(text, ensure_ascii=escape)
        spans = list(_children(document, cell.start))
        spelling = {json.loads(document[a:b]): document[a:b] for a, b in spans}
        opening, closing = document[cell.start : spans[0][0]], document[spans[-1][1] : cell.end]
        separator = document[spans[0][1] : spans[1][0]] if len(spans) > 1 else "," + opening[1:]
        items = (spelling.get(line) or json.dumps(line, ensure_ascii=escape) for line in split_lines(text))
        return opening + separator.join(items) + closing

    def diff(self, edited: Self, name: str) -> str:
        return "".join(
            unified_diff(f"{name}:cell {old.number}", old.terminated, new.terminated)
            for old, new in zip(self._cells, edited._cells, strict=True)
        )
