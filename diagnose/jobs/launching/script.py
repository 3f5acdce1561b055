"""A shell script as a job's command line, so that findings point into it and fixes edit it."""

from __future__ import annotations

import codecs
import copy
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from diagnose.jobs.command import CommandLine, Given, as_words
from diagnose.jobs.launching.expansion import TooMuch
from diagnose.jobs.launching.launchers import KNOWN, read_command
from diagnose.jobs.launching.shell import Reached, Shell
from diagnose.jobs.launching.start import Start
from diagnose.jobs.launching.words import OUTSIDE, Word, texts
from diagnose.jobs.source import Edit, splice
from diagnose.records.errors import UsageError
from diagnose.records.evidence import Site
from diagnose.secrets import remember_arguments

if TYPE_CHECKING:
    from typing import Self

_NEEDS_NO_QUOTES = re.compile(r"[\w.,:/@%+-]+")


class ShellScript(CommandLine):
    """It stands for one of the launch commands that the script reaches."""

    def __init__(self, path: Path, raw: bytes, outer: Start, own: CommandLine, number: int = 0) -> None:
        """`outer` is how the script itself is started, and `own` has our options."""
        self._outer, self._own, self._number = outer, own, number
        super().__init__(path, raw)

    def _decode(self) -> str:
        if b"\0" in self.raw:
            raise UsageError(f"{self.path.name} is binary or UTF-16, which a shell cannot run. Save it as UTF-8.")
        if b"\r" in self.raw and b"\n" not in self.raw:
            raise UsageError(
                f"{self.path.name} ends its lines with CR alone, which a shell cannot run. Save it with LF."
            )
        self._mark = codecs.BOM_UTF8 * self.raw.startswith(codecs.BOM_UTF8)
        return self.raw.decode("utf-8-sig", errors="surrogateescape")

    def edited(self, edits: Sequence[Edit]) -> Self:
        raw = self._mark + splice(self.text, edits).encode(errors="surrogateescape")
        edited = type(self)(self.path, raw, self._outer, self._own, self._number)
        if len(edited.reached) != len(self.reached):
            raise UsageError(f"The edit changes which commands {self.path.name} runs.")
        return edited

    @cached_property
    def reached(self) -> list[Reached]:
        shell = Shell(self.path.name, replace(self._outer, arguments=()))
        try:
            shell.read(Word(self.text, tuple(range(len(self.text)))), self.path, self._outer.arguments)
        except (TooMuch, RecursionError):
            raise UsageError(
                f"{self.path.name} is too complex to follow without running it. Give its launch command after `--`."
            ) from None
        except (OSError, ValueError) as error:  # It names a path that no system takes.
            raise UsageError(f"{self.path.name} cannot be followed: {str(error)[:100]}. Correct that first.") from None
        finally:
            remember_arguments(shell.assigned)
        for each in shell.reached:
            remember_arguments(texts(each.words))
        return shell.reached

    def _line(self, number: int) -> int:
        return self.line_at(self.reached[number].offset)

    def _read(self, number: int) -> Start:
        reached = self.reached[number]
        try:
            if reached.doubt:
                raise UsageError(f"The folder that it runs in cannot be known: {reached.doubt}. Write it out.")
            return read_command(reached.words, reached.start)
        except UsageError as error:
            raise UsageError(f"{self.path.name}:{self._line(number)}: {error}") from None

    def choose(self, line: int | None, trains: Callable[[Start], bool]) -> Self:
        """The command on that line, or else the only one that trains."""
        firsts = {self._line(number): number for number in reversed(range(len(self.reached)))}
        lines, name = sorted(firsts), self.path.name
        if not lines:
            raise UsageError(
                f"{name} reaches no launch command. diagnose reads {KNOWN}. "
                "If the script needs arguments or variables, give them. Or give the command itself after `--`."
            )
        if line is None and lines[1:]:
            lines = [each for each in lines if self._may_train(firsts[each], trains)] or lines
        if line not in lines and (line or lines[1:]):
            raise UsageError(
                f"{name} launches on line{'s' * bool(lines[1:])} {', '.join(map(str, lines))}. "
                f"Name the one to check, as in {name}:{lines[0]}."
            )
        chosen = copy.copy(self)
        chosen._number = firsts[line or lines[0]]
        return chosen

    def _may_train(self, number: int, trains: Callable[[Start], bool]) -> bool:
        """A command that cannot be read may train, unless it never does, like `python -c`."""
        words = [replace(each, unknown="", unset="") for each in self.reached[number].words]
        try:
            return trains(read_command(words, self.reached[number].start))
        except UsageError:
            return any(each.text.endswith(".py") for each in words)

    @cached_property
    def start(self) -> Start:
        start, line = self._read(self._number), self.site.line
        runs = sum(self._line(number) == line for number in range(len(self.reached)))
        notes = [f"as line {line} launches it" + f", in the first of its {runs} runs" * (runs > 1)]
        notes += [f"with ${name} not set" for name in self.reached[self._number].unset]
        if (cut_off := self.reached[self._number].cut_off) is not None:
            notes.append(
                f"without the options from line {self.line_at(cut_off)} on, which a shell drops too "
                "(the line before is a comment or does not end with a backslash)"
            )
        return replace(start, notes=notes)

    @property
    def site(self) -> Site:
        return Site(str(self.path), self._line(self._number))

    @property
    def options(self) -> dict[str, Given]:
        return self._own.options

    def site_of(self, name: str) -> Site:
        """Where the value was written, which may be in the assignment of a variable."""
        given = self.settings[name]
        origins = [origin for word in (*given.written, *given.words) for origin in word.origins if origin >= 0]
        return Site(str(self.path), self.line_at(origins[0])) if origins else self.site

    def _is_shared(self, span: tuple[int, int]) -> bool:
        return sum(origin == span[0] for word in self.reached[self._number].words for origin in word.origins) > 1

    def _rewritten(self, given: Given, value: Any) -> list[Edit]:
        """A value that came from outside the script is not overridden here, where nobody would look for it."""
        if any(OUTSIDE in word.origins for word in given.words):
            return []
        old, new = given.written[:1], as_words(value)
        is_plain = not isinstance(value, list) and old and _NEEDS_NO_QUOTES.fullmatch(new[0])
        span = old[0].literal if is_plain else None
        if span and not self._is_shared(span):
            return [Edit(str(self.path), *span, new[0])]
        return super()._rewritten(given, value)

    def _appended(self, settings: Sequence[str]) -> list[Edit]:
        """Each on a line of its own, if the last argument has one."""
        end = self.reached[self._number].end
        if end is None or not all(map(_NEEDS_NO_QUOTES.fullmatch, shlex.split(" ".join(settings).replace("=", " ")))):
            return []
        line = self.line_at(end - 1)
        indent = re.match(r"[ \t]*", self.lines[line - 1])
        is_continued = line > 1 and self.lines[line - 2].rstrip("\r\n").endswith("\\")
        gap = f" \\{self.newline}{indent[0]}" if indent and is_continued else " "
        return [Edit(str(self.path), end, end, "".join(gap + each for each in settings))]

    def set(self, settings: Mapping[str, Any], options: Mapping[str, Any] | None = None) -> list[Edit]:
        return [] if options else super().set(settings)
