"""Follows each optimizer's gradients from the backward passes to its step, and on until they are cleared.

It looks at the gradients themselves, so it does not matter how the job clears them.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from diagnose.records.evidence import Evidence, Site
from diagnose.records.optimization import Optimizer
from diagnose.rehearsal import events as on
from diagnose.rehearsal.core import Events, JobCode
from diagnose.rehearsal.core.models import parameters_of
from diagnose.rehearsal.recorders.current_run import CurrentRun
from diagnose.rehearsal.recorders.optimization.cadence import MOST_CALLS, Place, Places

_MOST_OPTIMIZERS = 16
_TRIED = 8  # Gradients at each end of the model, of which one that is not zero is watched.

Stack = tuple[Site, ...]


@dataclass(frozen=True, eq=False)
class _Mark:
    parameter: Any
    gradient: Any
    version: int

    @property
    def is_changed(self) -> bool:
        return self.parameter.grad is not self.gradient or self.gradient._version != self.version


@dataclass(eq=False)
class Followed:
    optimizer: Any
    record: Optimizer
    made: Place
    steps: list[Place] = field(default_factory=list)
    passes: list[Place] = field(default_factory=list)  # The backward passes that reached it.
    marks: list[_Mark] = field(default_factory=list)
    holds_applied: bool = False  # Its gradients have not been cleared since its last step.
    is_stepping: bool = False
    waiting: list[Stack] = field(default_factory=list)  # Passes since any optimizer's last step.
    unapplied: set[Stack] = field(default_factory=set)  # Passes that its gradients now hold.
    applied: set[Stack] = field(default_factory=set)
    dropped: Counter[Stack] = field(default_factory=Counter)


class Optimizers:
    def __init__(self, evidence: Evidence, code: JobCode, events: Events, places: Places, run: CurrentRun) -> None:
        self.followed: dict[int, Followed] = {}
        self._evidence, self._code, self._events, self._places, self._run = evidence, code, events, places, run
        self._stepped: set[int] = set()
        events.on(on.OptimizerMade, self._made)
        events.on(on.Clearing, self._clearing)
        events.on(on.Backward, self._backward)
        events.on(on.OptimizerStep, self._step)
        events.on(on.OptimizerStepped, self._stepped_once)
        events.on(on.JobEnds, self._finish)

    def _made(self, made: on.OptimizerMade) -> None:
        if len(self.followed) < _MOST_OPTIMIZERS and not self._events.current(on.Aside):
            record = Optimizer(made.built)
            self.followed[id(made.optimizer)] = Followed(made.optimizer, record, self._places.here())
            self._evidence.optimization.optimizers.append(record)

    @property
    def _has_values(self) -> bool:
        return self._evidence.model_shape != "weightless"

    def _mark(self, optimizer: Any) -> list[_Mark]:
        reached = [each for each in parameters_of(optimizer) if each.grad is not None and not each.grad.is_sparse]
        ends = (reached[-_TRIED:][::-1], reached[:_TRIED])
        found = (next((each for each in end if not self._has_values or each.grad.any()), None) for end in ends)
        return [_Mark(each, each.grad, each.grad._version) for each in found if each is not None]

    def _is_cleared(self, mark: _Mark) -> bool:
        if mark.parameter.grad is not mark.gradient or not self._has_values:
            return mark.is_changed
        return not mark.gradient.any()

    def _notice_clearing(self, cleared_at: list[Site]) -> None:
        for each in self.followed.values():
            if not any(map(self._is_cleared, each.marks)):
                continue
            each.record.clearings += each.holds_applied
            if each.waiting and not each.is_stepping:  # A closure may rightly be evaluated several times.
                each.dropped.update(each.waiting)
                each.record.dropped_at = cleared_at
            each.marks, each.holds_applied, each.waiting, each.unapplied = [], False, [], set()

    def _clearing(self, _: on.Clearing) -> Iterator[None]:
        yield
        self._notice_clearing(self._code.stack())

    def _backward(self, backward: on.Backward) -> Iterator[None]:
        self._notice_clearing([])
        yield
        if backward.failed:
            return
        place = self._places.here()
        for each in self.followed.values():
            if each.marks and not any(mark.is_changed for mark in each.marks):
                continue
            each.marks = self._mark(each.optimizer)
            if each.marks:
                each.record.stale_passes += each.holds_applied
                each.record.run = self._run.place() if each.record.run is None else each.record.run
                each.waiting.append(place.stack)
                each.unapplied.add(place.stack)
                each.passes += [place] * (len(each.passes) < MOST_CALLS)

    def _step(self, step: on.OptimizerStep) -> None:
        self._notice_clearing([])
        if each := self.followed.get(id(step.optimizer)):
            each.is_stepping = True

    def _stepped_once(self, step: on.OptimizerStepped) -> None:
        each = self.followed.get(id(step.optimizer))
        if each is None or not each.is_stepping:  # A subclass's step has called that of its base.
            return
        place, record = self._places.here(), each.record
        record.steps += 1
        record.stale_steps += each.holds_applied and bool(each.unapplied)
        if place.site and place.site not in record.step_sites:
            record.step_sites.append(place.site)
        if branch := place.branch:
            record.step_branch, record.turns_around_step = branch.site, place.levels[-1].loop.length
        each.steps += [place] * (len(each.steps) < MOST_CALLS)
        each.applied |= each.unapplied
        record.dropped_passes = sum(each.dropped[stack] for stack in each.applied)
        each.marks, each.unapplied, each.is_stepping = self._mark(each.optimizer), set(), False
        each.holds_applied = bool(each.marks)
        self._stepped.update(map(id, parameters_of(each.optimizer)))
        for other in self.followed.values():
            other.waiting = []

    def _finish(self, _: on.JobEnds) -> None:
        for each in self.followed.values():
            each.record.dropped_passes = sum(each.dropped[stack] for stack in each.applied)
            is_apart = self._stepped.isdisjoint(map(id, parameters_of(each.optimizer)))
            each.record.has_own_gradients = bool(each.passes) and is_apart
