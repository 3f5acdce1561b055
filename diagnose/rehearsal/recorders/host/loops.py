"""Follows the job's own code: a stretch begins at each statement, and loops that run a model are cut."""

import sys
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

from diagnose.memory.host.record import Repetition
from diagnose.records.evidence import Evidence, Site
from diagnose.rehearsal.core import Events, JobCode, Mode, length_of
from diagnose.rehearsal.core.exits import NEVER, Exits
from diagnose.rehearsal.core.loops import Loop, Loops
from diagnose.rehearsal.events import Backward, Fetch, Forward, Reading
from diagnose.rehearsal.recorders.host.loaders import Loaders
from diagnose.rehearsal.recorders.host.tensors import ModelTensors
from diagnose.rehearsal.recorders.host.turns import TURNS, Turns, read_on

_CALL_BACK = ("datasets", "transformers", "torch", "trl", "pandas", "accelerate", "multiprocessing")
_EPOCHS = 3
_NOTHING = object()


class MeasuredLoops(Loops):
    marks_statements = True

    def __init__(
        self, mode: Mode, evidence: Evidence, code: JobCode, events: Events, tensors: ModelTensors, loaders: Loaders
    ) -> None:
        super().__init__(mode, evidence, events)
        self._code, self._tensors, self._meter, self._loaders = code, tensors, tensors.meter, loaders
        self._reached: set[tuple[str, int]] = set()
        self._keys: list[str] = []
        self._measured: set[str] = set()
        self._model_loops = 0

    def statement(self, file: str, line: int) -> None:
        if (file, line) not in self._reached:
            self._reached.add((file, line))
            if self._meter.is_here and not _is_called_back(sys._getframe(1)):
                self._meter.mark(f"{file}:{line}", Site(file, line))

    def turns(self, items: Iterable[Any]) -> Iterator[Any]:
        """Loops over rows come here once for each row, so nothing costly happens until a model has run."""
        caller = sys._getframe(1)
        fetches, inner_loops, backward = self._count(Fetch), self._model_loops, self._count(Backward)
        length, line = length_of(items), caller.f_lineno
        rest = iter(items)
        for count, item in enumerate(rest, 1):
            forward, first_result = self._count(Forward), self._tensors.holdings.made
            loader, is_fed = self._loaders.latest, self._count(Fetch) > fetches
            self._keys.append(f"{caller.f_code.co_name}:{line}")
            try:
                yield item
            finally:
                key = self._keys.pop()
            if self._count(Forward) > forward and self._meter.is_here and not self._tensors.depth:
                site = Site(self._code.user_file(caller.f_code.co_filename) or "", line)
                turns = Turns(self._tensors, Repetition(key, site, "loop", inside=next(reversed(self._keys), None)))
                turns.begin(first_result)
                turns.end()
                loop = Loop(length, trained_turns=int(self._count(Backward) > backward))
                is_outer = self._model_loops > inner_loops
                yield from self._model_turns(
                    rest, item, count, turns, loop, loader if is_fed and not is_outer else None, is_outer, caller
                )
                return

    def _model_turns(
        self,
        rest: Iterator[Any],
        item: Any,
        done: int,
        turns: Turns,
        loop: Loop,
        loader: Reading | None,
        is_outer: bool,
        caller: FrameType,
    ) -> Iterator[Any]:
        repetition, run = turns.repetition, self._meter.run
        needed = _EPOCHS if is_outer else 2 if repetition.key in self._measured else TURNS
        names_things = loop.names_things and not loader
        exits, is_exhausted = Exits.of(self._code, repetition.site), False
        exits.look(caller)
        self._measured.add(repetition.key)
        self._model_loops += 1
        self._active.append(loop)
        self._keys.append(repetition.key)
        try:
            while (names_things and not is_exhausted) or not turns.is_settled(needed):
                following = next(rest, _NOTHING)
                is_exhausted = following is _NOTHING
                # A sample's held-out part may fill only one batch, which then has to show what a turn keeps.
                if is_exhausted and not (loader and run.main_source and len(turns) < needed):
                    break
                item, done = (item, done) if is_exhausted else (following, done + 1)
                loop.on_last_turn = len(turns) >= 2  # From here on, a periodic branch is taken once.
                turns.begin()
                yield item
                turns.end()
                if not is_exhausted:
                    exits.look(caller)
        finally:
            self._active.remove(loop)
            self._keys.pop()
            left = exits.turns_left
            if is_outer and left != NEVER:  # Its counters have gone through shortened turns.
                left = None
            length = done if is_exhausted else None if left is None else loop.length
            if left is not None and left != NEVER:
                repetition.most_turns = done + int(left)
            turns.close(length, length_of(loader.dataset) if loader and length and length == loader.batches else length)
        if not is_exhausted:
            self._evidence.shortened = True
            if loader:
                most = None if loop.length == loader.batches else loop.length
                read_on(self._meter, rest, repetition, done, loader.batches, most)


def _is_called_back(frame: FrameType | None) -> bool:
    """A library's call stays one stretch, though it runs the job's functions."""
    while frame:
        if (frame.f_globals.get("__name__") or "").partition(".")[0] in _CALL_BACK:
            return True
        frame = frame.f_back
    return False
