"""Finds the memory errors in a log, in bounded memory."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import BinaryIO

from diagnose.explain.lines import Line, lines_by_writer
from diagnose.explain.logs import Window, read_windows
from diagnose.explain.records import Kind, LoggedError
from diagnose.explain.tracebacks import phase_above
from diagnose.explain.wordings import CUES, DIGIT_BREAK, LINE_WORDINGS, WORDINGS, Wording, squeeze

KEPT_AT_EACH_END = 50
_LONGEST_MESSAGE = 4000
_TEST_FOR_A_MESSAGE = re.compile(r"""^(?:if|elif|or|and|assert|return)\b.{0,200}["'] (?:not )?in \w""")
_KERNEL_KILLS = {Kind.MACHINE_OOM_KILL, Kind.CGROUP_OOM_KILL}
# One death is reported by several parties. The one that knows most speaks for the others.
_BETTER_WITNESSES = {Kind.KILLED: {*_KERNEL_KILLS, Kind.REPORTED_OOM_KILL}, Kind.REPORTED_OOM_KILL: _KERNEL_KILLS}


def find_errors(stream: BinaryIO) -> tuple[list[LoggedError], int]:
    """The distinct errors in the log's order, and how many were left out from between the first and the last ones."""
    kept: dict[str, LoggedError] = {}
    omitted = 0
    for window in filter(_may_hold_an_error, read_windows(stream)):
        found = [error for lines in lines_by_writer(window) for error in _errors(lines)]
        for error in sorted(found, key=lambda error: error.line):
            first = kept.setdefault(repr((error.kind, error.device, error.figures)), error)
            if first is not error:
                first.count += 1
                first.phase = first.phase or error.phase
            elif len(kept) > 2 * KEPT_AT_EACH_END:
                omitted += kept.pop(list(kept)[KEPT_AT_EACH_END]).count
    errors = list(kept.values())
    return [error for error in errors if not any(_says_more(other, error) for other in errors)], omitted


def _may_hold_an_error(window: Window) -> bool:
    """Cleaning is slow, so most of a long log is passed over. Its end, where jobs die, never is."""
    text = (window.body + window.after).lower()
    return not window.after or any(cue in text for cue in CUES)


def _says_more(other: LoggedError, error: LoggedError) -> bool:
    if (other.kind, other.device) == (error.kind, error.device):
        return len(other.figures) > len(error.figures) and error.figures.items() <= other.figures.items()
    return other.kind in _BETTER_WITNESSES.get(error.kind, ())


def _errors(lines: Sequence[Line]) -> Iterator[LoggedError]:
    text, starts = _joined(lines)
    openings = _openings(text)
    limits = [opening.start() for opening, _ in openings[1:]] + [len(text)]
    for (opening, wording), limit in zip(openings, limits, strict=False):
        index = bisect_right(starts, opening.start()) - 1
        line = lines[index]
        if line.in_body and not _TEST_FOR_A_MESSAGE.match(line.text):
            end = min(limit, opening.start() + _LONGEST_MESSAGE) if wording.continues else opening.end()
            figures = wording.read(text[opening.start() : end])
            yield LoggedError(wording.kind, wording.device, figures, line.number, line.rank, phase_above(lines, index))
    for index, line in enumerate(lines):
        if line.in_body and ("illed" in line.text or "MemoryError" in line.text):
            for pattern, kind, device in LINE_WORDINGS:
                if pattern.search(line.text):
                    yield LoggedError(kind, device, {}, line.number, line.rank, phase_above(lines, index))


def _joined(lines: Sequence[Line]) -> tuple[str, list[int]]:
    """The squeezed lines as one text, and where each starts in it."""
    pieces, starts, length, last = [], [], 0, ""
    for line in lines:
        piece = squeeze(line.text)
        if last.isdigit() and piece[:1].isdigit():
            piece = DIGIT_BREAK + piece
        pieces.append(piece)
        starts.append(length)
        length, last = length + len(piece), piece[-1:] or last
    return "".join(pieces), starts


def _openings(text: str) -> list[tuple[re.Match[str], Wording]]:
    """Where two overlap, the one that starts first wins, and then the one that is listed first."""
    found = [(opening, wording) for wording in WORDINGS for opening in wording.openings(text)]
    apart: list[tuple[re.Match[str], Wording]] = []
    for opening, wording in sorted(found, key=lambda pair: pair[0].start()):
        if not apart or opening.start() >= apart[-1][0].end():
            apart.append((opening, wording))
    return apart
