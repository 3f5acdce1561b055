"""Splits a unified diff into the rows of a table."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_HUNK = re.compile(r"@@ -(\d{1,12})(?:,(\d{1,12}))? \+\d+(?:,(\d{1,12}))?")
_STYLES = {"+": "added", "-": "removed"}


class Row(NamedTuple):
    style: str
    sign: str
    text: str
    position: int = 0  # The line of the old file that it is, or is added before.

    @property
    def number(self) -> int | None:
        return self.position if self.sign in (" ", "-") else None


def diff_rows(diff: str) -> Iterator[Row]:
    """A hunk's lines are counted, since a removed `-- x` looks like a file's header."""
    number = old = new = 0
    is_first_hunk = True
    for line in (each.removesuffix("\r") for each in diff.split("\n")):
        if (old > 0 or new > 0) and line[:1] in (" ", "+", "-"):
            is_old = line[0] != "+"
            yield Row(_STYLES.get(line[0], ""), line[0], line[1:], number)
            number, old, new = number + is_old, old - is_old, new - (line[0] != "-")
        elif hunk := _HUNK.match(line):
            if not is_first_hunk:
                yield Row("gap", "", "⋯")
            number, old, new, is_first_hunk = int(hunk[1]), int(hunk[2] or 1), int(hunk[3] or 1), False
        elif line.startswith("+++ "):
            is_first_hunk = True
            yield Row("file", "", line[4:])
