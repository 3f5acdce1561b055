"""Runs the job's own loops until their memory has settled, and extrapolates what they keep from turn to turn."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from diagnose.memory.device.trace import Kept
from diagnose.records.evidence import Evidence, Site
from diagnose.records.sizes import KIB
from diagnose.rehearsal.core import Events, JobCode, Mode, length_of
from diagnose.rehearsal.core.loops import Loop, Loops
from diagnose.rehearsal.core.tensors import cost_of
from diagnose.rehearsal.events import Backward, Forward
from diagnose.rehearsal.recorders.device.sections import Sections

_TURNS = 3  # What two turns leave behind shows at the end of the third.
_MAX_TURNS = 70  # Enough to reach the optimizer under most accumulation that cannot be cut short.
_WORTH_KEEPING = 16 * KIB
_MADE_ONCE = ("gradients", "optimizer", "workspace")


@dataclass(frozen=True)
class _Turn:
    placeholder: int  # An empty allocation at its start, which can come to stand for the turns that are left out.
    made_optimizer: bool


class TracedLoops(Loops):
    def __init__(self, mode: Mode, evidence: Evidence, code: JobCode, events: Events, sections: Sections) -> None:
        super().__init__(mode, evidence, events)
        self._code, self._sections, self._ledger = code, sections, sections.tracer.ledger

    def turns(self, items: Iterable[Any]) -> Iterator[Any]:
        sections, count = self._sections, self._count
        loop, site, outer = Loop(length_of(items)), self._code.site(), sections.loop
        turns: list[_Turn] = []
        first_pass, first_step = count(Backward), len(sections.backward_passes_by_step)
        self._active.append(loop)
        try:
            for item in items:
                is_phase = loop.names_things and isinstance(item, str)  # As in `for phase in ("train", "val")`.
                if turns and not is_phase and self._is_settled(loop, turns, first_pass, first_step):
                    self._evidence.shortened = True
                    self._extrapolate(loop, turns, site)
                    return
                loop.on_last_turn = loop.trained_turns > 0  # From here on, a periodic branch is taken once.
                forward, backward, optimizers = count(Forward), count(Backward), sections.optimizers_made
                ran_model = bool(turns)
                placeholder = self._ledger.add(0) if ran_model else len(self._ledger.sizes)
                sections.loop = site
                loop.turns += 1
                sections.batch_is_new |= ran_model
                yield item
                loop.trained_turns += count(Backward) > backward
                if count(Forward) > forward:
                    turns.append(_Turn(placeholder, sections.optimizers_made > optimizers))
        finally:
            self._active.remove(loop)
            sections.loop = outer

    def _is_settled(self, loop: Loop, turns: list[_Turn], first_pass: int, first_step: int) -> bool:
        if len(turns) >= _MAX_TURNS:
            if self._sections.optimizers and len(self._sections.backward_passes_by_step) == first_step:
                self._sections.tracer.cannot_trace(f"the optimizer, which takes no step in {_MAX_TURNS} turns")
            return True
        passes = self._count(Backward)
        if not loop.trained_turns or not self._sections.optimizers_made or turns[-1].made_optimizer:
            return len(turns) >= _TURNS and not loop.names_things
        steps = self._sections.backward_passes_by_step[first_step:]
        # Optimizer state exists only after a step, and gradients stay through a pass only under accumulation.
        is_warm = bool(steps) and passes - steps[0] >= min(2, steps[0] - first_pass)
        is_over_epochs = passes - first_pass > loop.trained_turns
        return is_warm and (len(turns) >= _TURNS or is_over_epochs)

    def _extrapolate(self, loop: Loop, turns: list[_Turn], site: Site | None) -> None:
        ledger, columns = self._ledger, self._ledger.trace.allocations
        if len(turns) < _TURNS:
            return
        live = [number for number in ledger.live() if columns.category[number] not in _MADE_ONCE]
        edges = [turn.placeholder for turn in turns[-_TURNS:]]
        left = [[number for number in live if start <= number < end] for start, end in itertools.pairwise(edges)]
        per_turn = min(sum(ledger.sizes[number] for number in numbers) for numbers in left)
        if per_turn < _WORTH_KEEPING:
            return
        largest = max(left[-1], key=ledger.sizes.__getitem__)
        section = ledger.trace.sections[columns.section[largest]]
        data, length = section.data, loop.length
        if data and data.loader and data.rows:
            length = length or -(-data.rows // data.worst.shape.rows)
            if data.shapes and len(ledger.origins[largest][1]) > 2:  # Every traced turn had the worst batch.
                per_turn = per_turn * sum(map(cost_of, data.shapes)) // len(data.shapes) // cost_of(data.worst.shape)
        section.kept = Kept(per_turn, None if site in self._code.loops_with_exit else length, site)
        if section.kept.turns:
            placeholder = turns[-1].placeholder
            ledger.sizes[placeholder] = per_turn * max(section.kept.turns - len(turns), 0)
            columns.category[placeholder], columns.section[placeholder] = "kept", columns.section[largest]
            ledger.free_together(largest, placeholder)
