"""A file of the user's code, and edits to it that leave every other byte alone."""

from __future__ import annotations

import ast
import difflib
import io
import re
import tokenize
import warnings
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING

from diagnose.jobs.magics import mask_magics, parse
from diagnose.records.errors import UsageError

if TYPE_CHECKING:
    from typing import Self

_CELL_MARKER = re.compile(r"^#\s*(%%|In\[)", re.MULTILINE)


@dataclass(frozen=True)
class Edit:
    """Replace `start:end` of a source's text."""

    file: str
    start: int
    end: int
    text: str


@dataclass(frozen=True)
class Damage:
    """A notebook cell that does not parse."""

    cell: int
    line: int
    message: str


def split_lines(text: str) -> list[str]:
    """Split where Python does. `str.splitlines` also splits at form feeds and Unicode separators."""
    return io.StringIO(text, newline="").readlines()


def splice(text: str, edits: Sequence[Edit]) -> str:
    pieces, position = [], 0
    for edit in sorted(edits, key=lambda edit: (edit.start, edit.end)):
        if edit.start < position:
            raise ValueError("edits overlap")
        pieces += [text[position : edit.start], edit.text]
        position = edit.end
    return "".join(pieces) + text[position:]


def unified_diff(name: str, before: str, after: str) -> str:
    lines = difflib.unified_diff(split_lines(before), split_lines(after), name, name, n=2)
    return "".join(line if line[-1] in "\r\n" else f"{line}\n\\ No newline at end of file\n" for line in lines)


class Source:
    """A Python script or module."""

    def __init__(self, path: Path, raw: bytes) -> None:
        self.path = path
        self.raw = raw
        self.text = self._decode()

    def _decode(self) -> str:
        if b"\0" in self.raw:
            raise UsageError(
                f"{self.path.name} is binary or UTF-16, which Python cannot run. "
                "Give a .py or .ipynb file, saved as UTF-8."
            )
        try:
            self._encoding = tokenize.detect_encoding(io.BytesIO(self.raw).readline)[0]
            return self.raw.decode(self._encoding)
        except (SyntaxError, UnicodeError) as error:
            raise UsageError(
                f"{self.path.name} is not text that Python can read ({error}). Save it as UTF-8."
            ) from None

    @cached_property
    def lines(self) -> list[str]:
        return split_lines(self.text)

    @cached_property
    def line_starts(self) -> list[int]:
        return list(accumulate(map(len, self.lines), initial=0))

    @property
    def newline(self) -> str:
        found = re.search(r"\r\n|\r|\n", self.text)
        return found.group() if found else "\n"

    @property
    def interactive(self) -> bool:
        return bool(_CELL_MARKER.search(self.text))

    @property
    def damage(self) -> Sequence[Damage]:
        return ()

    @cached_property
    def code(self) -> str:
        """The text as plain Python. Lines keep their numbers, and Python lines their columns."""
        return "".join(mask_magics(self.lines)) if self.interactive else self.text

    @cached_property
    def tree(self) -> ast.Module:
        try:
            tree = parse(self.code)
            with warnings.catch_warnings():  # Some errors, such as a stray `return`, show only here.
                warnings.simplefilter("ignore")
                compile(tree, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT if self.interactive else 0, dont_inherit=True)
            return tree
        except SyntaxError as error:
            cell, line = self.position(error.lineno or 1)
            where = f"cell {cell}, line {line}" if cell else f"line {line}"
            raise UsageError(
                f"{self.path.name} is not valid Python: {error.msg} ({where}). Correct that first."
            ) from None
        except (RecursionError, MemoryError):
            raise UsageError(
                f"{self.path.name} is nested too deeply to parse. Simplify its longest expression."
            ) from None

    def offset(self, line: int, byte_column: int) -> int:
        return self.line_starts[line - 1] + len(self.lines[line - 1].encode()[:byte_column].decode(errors="ignore"))

    def line_at(self, offset: int) -> int:
        return min(bisect_right(self.line_starts, offset), len(self.lines))

    def position(self, line: int) -> tuple[int | None, int]:
        """The cell and line as the user's editor shows them."""
        return None, line

    def edited(self, edits: Sequence[Edit]) -> Self:
        return type(self)(self.path, splice(self.text, edits).encode(self._encoding))

    def diff(self, edited: Self, name: str) -> str:
        return unified_diff(name, self.text, edited.text)


class Generated(Source):
    """Text that is in no file, such as the script that stands for a config."""
