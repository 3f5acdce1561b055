"""A Jupyter notebook as one source. Edits are spliced into its JSON, so outputs and layout stay as they are."""

from __future__ import annotations

import json
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING

from diagnose.jobs.files import likely_mistake
from diagnose.jobs.json_spans import children, members
from diagnose.jobs.magics import mask_cell, mask_damaged, syntax_error
from diagnose.jobs.source import Damage, Edit, Source, splice, split_lines, unified_diff
from diagnose.records.errors import UsageError

if TYPE_CHECKING:
    from typing import Self


@dataclass(frozen=True)
class _Cell:
    number: int  # From 1, counting cells of every type.
    text: str
    start: int  # Of the `source` value in the JSON.
    end: int

    @property
    def terminated(self) -> str:
        return self.text if self.text.endswith("\n") else self.text + "\n"


class Notebook(Source):
    def _decode(self) -> str:
        self._encoding = json.detect_encoding(self.raw)
        try:
            self._document = self.raw.decode(self._encoding)
            cells = json.loads(self._document, strict=False)["cells"]  # Copies from the web hold raw line ends.
            spans = children(self._document, members(self._document, self._document.index("{"))["cells"][1][0])
            self._cells = [
                _Cell(number, "".join(cell["source"]), *members(self._document, start)["source"][1])
                for number, (cell, (start, _)) in enumerate(zip(cells, spans, strict=True), 1)
                if cell["cell_type"] == "code"
            ]
        except (UnicodeError, json.JSONDecodeError, RecursionError) as error:
            mistake = likely_mistake(error.doc, is_json=True) if isinstance(error, json.JSONDecodeError) else None
            advice = mistake or "Open and save it in Jupyter."
            raise UsageError(f"{self.path.name} is not valid JSON ({error}). {advice}") from None
        except (KeyError, TypeError, ValueError, IndexError):
            raise UsageError(f"{self.path.name} is not a version 4 notebook. Open and save it in Jupyter.") from None
        return "".join(cell.terminated for cell in self._cells)

    @property
    def interactive(self) -> bool:
        return True

    @cached_property
    def _masked(self) -> list[list[str]]:
        return [mask_cell(split_lines(cell.terminated)) for cell in self._cells]

    @cached_property
    def damage(self) -> Sequence[Damage]:
        """As in Jupyter, the other cells can still run. With no other code, the notebook is simply unreadable."""
        found = [
            Damage(cell.number, self.line_at(start) + min(error.lineno or 1, len(lines)) - 1, error.msg)
            for cell, start, lines in zip(self._cells, self._cell_starts, self._masked, strict=True)
            if (error := syntax_error("".join(lines)))
        ]
        return found if len(found) < sum(bool(cell.text.strip()) for cell in self._cells) else ()

    @cached_property
    def code(self) -> str:
        damaged = {each.cell for each in self.damage}
        return "".join(
            "".join(mask_damaged(cell.number, lines) if cell.number in damaged else lines)
            for cell, lines in zip(self._cells, self._masked, strict=True)
        )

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
        spans = list(children(document, cell.start))
        spelling = {json.loads(document[a:b], strict=False): document[a:b] for a, b in spans}
        opening, closing = document[cell.start : spans[0][0]], document[spans[-1][1] : cell.end]
        separator = document[spans[0][1] : spans[1][0]] if len(spans) > 1 else "," + opening[1:]
        items = (spelling.get(line) or json.dumps(line, ensure_ascii=escape) for line in split_lines(text))
        return opening + separator.join(items) + closing

    def diff(self, edited: Self, name: str) -> str:
        return "".join(
            unified_diff(f"{name}:cell {old.number}", old.terminated, new.terminated)
            for old, new in zip(self._cells, edited._cells, strict=True)
        )
