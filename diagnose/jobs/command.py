"""The command line as a source, so that a value which came from it can be pointed at and corrected."""

import ast
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any, Self

from diagnose.jobs.source import Edit, Generated, splice
from diagnose.records.evidence import Site

_OPTION = re.compile(r"--([A-Za-z][\w.-]*)(?:=(.*))?|([A-Za-z][\w.]*)=(.*)", re.DOTALL)


@dataclass(frozen=True)
class Given:
    """`--name value`, `--name=value`, `--name` or `name=value`."""

    spelling: str  # Up to the value.
    values: Sequence[str]
    start: int
    end: int


class CommandLine(Generated):
    """That of `diagnose check`. The job's own arguments follow `--`."""

    @classmethod
    def of(cls, cwd: Path, words: Sequence[str], arguments: Sequence[str]) -> Self:
        everything = ["diagnose", "check", *words, *(["--", *arguments] if arguments else [])]
        return cls(cwd / "command line", f"{shlex.join(everything)}\n".encode(errors="surrogateescape"))

    def _decode(self) -> str:
        return self.raw.decode(errors="surrogateescape")

    @cached_property
    def code(self) -> str:
        return ""

    @cached_property
    def tree(self) -> ast.Module:
        return ast.Module([], [])

    def edited(self, edits: Sequence[Edit]) -> Self:
        return type(self)(self.path, splice(self.text, edits).encode(errors="surrogateescape"))

    @property
    def site(self) -> Site:
        return Site(str(self.path), 1)

    @cached_property
    def _words(self) -> list[str]:
        return shlex.split(self.text)

    @property
    def _divider(self) -> int:
        return self._words.index("--") if "--" in self._words else len(self._words)

    @property
    def arguments(self) -> list[str]:
        return self._words[self._divider + 1 :]

    def _named(self, places: range) -> dict[str, Given]:
        words = self._words
        starts = list(accumulate((len(shlex.quote(word)) + 1 for word in words), initial=0))
        found = {}
        for place in places:
            if option := _OPTION.fullmatch(words[place]):
                name, joined, last = option[1] or option[3], option[2] if option[1] else option[4], place
                while joined is None and last + 1 in places and not _OPTION.fullmatch(words[last + 1]):
                    last += 1
                spelling = f"{words[place]} " if joined is None else words[place].partition("=")[0] + "="
                values = words[place + 1 : last + 1] if joined is None else [joined]
                found[name.replace("-", "_")] = Given(spelling, values, starts[place], starts[last + 1] - 1)
        return found

    @cached_property
    def options(self) -> dict[str, Given]:
        """Ours."""
        return self._named(range(self._divider))

    @cached_property
    def settings(self) -> dict[str, Given]:
        """The job's."""
        return self._named(range(self._divider + 1, len(self._words)))

    def set(self, settings: Mapping[str, Any], options: Mapping[str, Any] | None = None) -> list[Edit]:
        """Empty if a value cannot be written as words."""
        if any(not isinstance(each, str | int | float | list) for each in settings.values()):
            return []
        file, end = str(self.path), len(self.text) - 1
        given = [(self.options[name], value) for name, value in (options or {}).items()]
        given += [(self.settings[name], value) for name, value in settings.items() if name in self.settings]
        edits = [Edit(file, each.start, each.end, _written(each.spelling, value)) for each, value in given]
        new = [_written(f"--{name} ", value) for name, value in settings.items() if name not in self.settings]
        divider = [] if "--" in self._words else ["--"]
        return edits + [Edit(file, end, end, " ".join(["", *divider, *new]))] * bool(new)

    def rename(self, name: str, new: str) -> list[Edit]:
        given = self.settings[name]
        start = self.text.index(given.spelling[:-1], given.start) + 2 * given.spelling.startswith("--")
        return [Edit(str(self.path), start, start + len(name), new)]

    def remove(self, name: str) -> list[Edit]:
        return [Edit(str(self.path), self.settings[name].start - 1, self.settings[name].end, "")]


def _written(spelling: str, value: Any) -> str:
    items = value if isinstance(value, list) else [value]
    words = [str(each).lower() if isinstance(each, bool) else str(each) for each in items]
    return shlex.join([spelling + ",".join(words)] if spelling.endswith("=") else [spelling.strip(), *words])
