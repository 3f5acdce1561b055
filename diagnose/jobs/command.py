"""The command line as a source, so that a value which came from it can be pointed at and corrected."""

from __future__ import annotations

import ast
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

from diagnose.jobs.launching.launchers import read_command
from diagnose.jobs.launching.start import Start
from diagnose.jobs.launching.words import COMPUTED, Word, texts
from diagnose.jobs.source import Edit, Generated, Source, splice
from diagnose.records.evidence import Site

if TYPE_CHECKING:
    from typing import Self

_GAP = r"(?:[ \t]|\\\r?\n)"
_OPTION = re.compile(r"--?([A-Za-z][\w.-]*)(?:=(.*))?|\+{0,2}([A-Za-z][\w./@]*)=(.*)", re.DOTALL)


@dataclass(frozen=True)
class Given:
    """`--name value`, `--name=value`, `--name`, `-n value` or `name=value`."""

    words: Sequence[Word]

    @property
    def is_joined(self) -> bool:
        return "=" in self.words[0].text

    @property
    def written(self) -> Sequence[Word]:
        """The words that hold its values."""
        first = self.words[0]
        return [first.part(first.text.index("=") + 1)] if self.is_joined else self.words[1:]

    @property
    def values(self) -> list[str]:
        return texts(self.written)


def _named(words: Sequence[Word]) -> dict[str, Given]:
    found = {}
    for place, word in enumerate(words):
        if option := _OPTION.fullmatch(word.text):
            end = place + 1
            while "=" not in word.text and end < len(words) and not _OPTION.fullmatch(words[end].text):
                end += 1
            found[(option[1] or option[3]).replace("-", "_")] = Given(words[place:end])
    return found


def as_words(value: Any) -> list[str]:
    items = value if isinstance(value, list) else [value]
    return [str(each).lower() if isinstance(each, bool) else str(each) for each in items]


class CommandLine(Source):
    """What starts a job: the command line of `diagnose check`, or a shell script."""

    @staticmethod
    def of(cwd: Path, words: Sequence[str], arguments: Sequence[str], is_launch: bool = False) -> Typed:
        """After `--` come the job's own arguments, or with `is_launch` its whole command."""
        everything = ["diagnose", "check", *words, *(["--", *arguments] if arguments else [])]
        raw = f"{shlex.join(everything)}\n".encode(errors="surrogateescape")
        return (TypedLaunch if is_launch else Typed)(cwd / "command line", raw)

    @cached_property
    def code(self) -> str:
        return ""

    @cached_property
    def tree(self) -> ast.Module:
        return ast.Module([], [])

    @cached_property
    def start(self) -> Start:
        raise NotImplementedError

    @property
    def options(self) -> dict[str, Given]:
        """The options of `diagnose check` itself."""
        raise NotImplementedError

    @property
    def site(self) -> Site:
        return Site(str(self.path), 1)

    def site_of(self, name: str) -> Site:
        return self.site

    @property
    def arguments(self) -> list[str]:
        return texts(self.start.arguments)

    @cached_property
    def settings(self) -> dict[str, Given]:
        """The job's own named arguments."""
        return _named(self.start.arguments)

    def _span(self, words: Sequence[Word]) -> tuple[int, int] | None:
        """None unless the words are written next to each other."""
        spans = [span for word in words if (span := word.span or word.literal)]
        are_neighbours = all(re.fullmatch(f"{_GAP}+", self.text[one[1] : other[0]]) for one, other in pairwise(spans))
        return (spans[0][0], spans[-1][1]) if len(spans) == len(words) and are_neighbours else None

    def _rewritten(self, given: Given, value: Any) -> list[Edit]:
        first, new = given.words[0], as_words(value)
        if given.is_joined:
            old, new = [first], [f"{first.text.partition('=')[0]}={','.join(new)}"]
        elif given.words[1:]:  # Further words may be positional arguments.
            old = list(given.words[1 : None if isinstance(value, list) else 2])
        else:
            old, new = [first], [first.text, *new]
        span = self._span(old)
        return [Edit(str(self.path), *span, shlex.join(new))] if span else []

    def _appended(self, settings: Sequence[str]) -> list[Edit]:
        raise NotImplementedError

    def set(self, settings: Mapping[str, Any], options: Mapping[str, Any] | None = None) -> list[Edit]:
        """Empty if a value cannot be written as words."""
        if any(not isinstance(each, str | int | float | list) for each in settings.values()):
            return []
        given = [(self.options[name], value) for name, value in (options or {}).items()]
        given += [(self.settings[name], value) for name, value in settings.items() if name in self.settings]
        parts = [self._rewritten(*each) for each in given]
        has_no_dashes = self.start.tool == "llamafactory" and self.start.script
        new = [
            shlex.join([f"{name}={','.join(as_words(value))}"] if has_no_dashes else [f"--{name}", *as_words(value)])
            for name, value in settings.items()
            if name not in self.settings
        ]
        parts += [self._appended(new)] if new else []
        return [edit for part in parts for edit in part] if all(parts) else []

    def rename(self, name: str, new: str) -> list[Edit]:
        first = self.settings[name].words[0]
        start = len(first.text) - len(first.text.lstrip("-+"))
        if span := first.part(start, start + len(name)).literal:
            return [Edit(str(self.path), *span, new)]
        renamed = shlex.quote(first.text[:start] + new + first.text[start + len(name) :])
        return [Edit(str(self.path), *first.span, renamed)] if first.span else []

    def remove(self, name: str) -> list[Edit]:
        if (span := self._span(self.settings[name].words)) is None:
            return []
        gap = re.search(rf"{_GAP}*\Z", self.text[: span[0]])
        return [Edit(str(self.path), gap.start() if gap else span[0], span[1], "")]


class Typed(CommandLine, Generated):
    """The command line of `diagnose check`. The job's own arguments follow `--`."""

    def _decode(self) -> str:
        return self.raw.decode(errors="surrogateescape")

    def edited(self, edits: Sequence[Edit]) -> Self:
        return type(self)(self.path, splice(self.text, edits).encode(errors="surrogateescape"))

    @cached_property
    def _sides(self) -> tuple[list[Word], list[Word]]:
        """Our words, and from `--` on the job's."""
        words, place = [], 0
        for text in shlex.split(self.text):
            end = place + len(shlex.quote(text))
            words.append(Word(text, (COMPUTED,) * len(text), (place, end)))
            place = end + 1
        divider = texts(words).index("--") if "--" in texts(words) else len(words)
        return words[:divider], words[divider:]

    @cached_property
    def start(self) -> Start:
        return Start(self.path.parent, arguments=self._sides[1][1:])

    @property
    def options(self) -> dict[str, Given]:
        return _named(self._sides[0])

    def _appended(self, settings: Sequence[str]) -> list[Edit]:
        end, divider = len(self.text) - 1, [] if self._sides[1] else ["--"]
        return [Edit(str(self.path), end, end, " ".join(["", *divider, *settings]))]


class TypedLaunch(Typed):
    """The job's whole command follows `--`."""

    @cached_property
    def start(self) -> Start:
        return read_command(self._sides[1][1:], Start(self.path.parent))
