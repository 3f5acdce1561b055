"""Works out each optimizer's learning rate over the full run, and checks that against the steps that were rehearsed."""

import itertools
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from torch.optim import lr_scheduler

from diagnose.records.evidence import Evidence
from diagnose.records.optimization import Rates, Scheduler
from diagnose.records.pictures import MOST_POINTS
from diagnose.rehearsal import events as on
from diagnose.rehearsal.core import Events
from diagnose.rehearsal.recorders.optimization import curves
from diagnose.rehearsal.recorders.optimization.cadence import MOST_CALLS, Count, Place, Places
from diagnose.rehearsal.recorders.optimization.optimizers import Followed, Optimizers


@dataclass(eq=False)
class _Schedule:
    scheduler: Any
    record: Scheduler
    made: Place
    calls: list[Place] = field(default_factory=list)
    start: Any = None  # A copy from before its first call or step, and after any state was loaded.
    jumps: bool = False  # The job tells it where it is.


@dataclass(eq=False)
class _Seen:
    """Of one optimizer, at each step."""

    training: on.Training | None
    rates: list[float | None] = field(default_factory=list)
    calls: list[int] = field(default_factory=list)  # Of its schedulers, until then.


class _Unknown(Exception):
    """Why the learning rate of the full run cannot be worked out."""


class Schedules:
    def __init__(self, evidence: Evidence, events: Events, places: Places, optimizers: Optimizers) -> None:
        self._evidence, self._events, self._places, self._followed = evidence, events, places, optimizers.followed
        self._schedules: dict[int, _Schedule] = {}
        self._seen: dict[int, _Seen] = {}
        self._is_inside = False  # Of a scheduler's method, which calls those of its parts.
        events.on(on.SchedulerMade, self._made)
        events.on(on.SchedulerStep, self._scheduler_step)
        events.on(on.OptimizerStep, self._optimizer_step)
        events.on(on.JobEnds, self._finish)

    def _made(self, made: on.SchedulerMade) -> Iterator[None]:
        was_inside, self._is_inside = self._is_inside, True
        yield
        self._is_inside = was_inside
        if not made.failed and not self._events.current(on.Aside):
            for part in curves.parts_of(made.scheduler):
                self._schedules.pop(id(part), None)
            self._schedules[id(made.scheduler)] = _Schedule(made.scheduler, Scheduler(made.built), self._places.here())

    def _of(self, optimizer: Any) -> list[_Schedule]:
        """accelerate wraps an optimizer in one that has the same groups."""
        known = self._schedules.values()
        return [each for each in known if each.scheduler.optimizer.param_groups is optimizer.param_groups]

    def _keep_start(self, schedule: _Schedule) -> None:
        if schedule.start is None:
            with suppress(TypeError):  # The optimizer chooses its own rate.
                schedule.start = curves.detached(schedule.scheduler)

    def _scheduler_step(self, step: on.SchedulerStep) -> Iterator[None]:
        schedule = self._schedules.get(id(step.scheduler))
        if schedule is None or self._is_inside or self._events.current(on.Aside):
            return
        self._keep_start(schedule)
        before, self._is_inside = getattr(step.scheduler, "last_epoch", None), True
        yield
        self._is_inside = False
        schedule.jumps |= before is not None and step.scheduler.last_epoch != before + 1
        schedule.calls += [self._places.here()] if len(schedule.calls) < MOST_CALLS else []

    def _optimizer_step(self, step: on.OptimizerStep) -> None:
        if (followed := self._followed.get(id(step.optimizer))) is None:
            return
        seen = self._seen.setdefault(id(step.optimizer), _Seen(self._events.current(on.Training)))
        if len(seen.rates) == followed.record.steps < MOST_CALLS:
            schedules = self._of(step.optimizer)
            for schedule in schedules:
                self._keep_start(schedule)
            seen.rates.append(curves.highest_rate(step.optimizer))
            seen.calls.append(sum(len(schedule.calls) for schedule in schedules))

    def _finish(self, _: on.JobEnds) -> None:
        with self._events.during(on.Aside()):
            for key, followed in self._followed.items():
                schedules = self._of(followed.optimizer)
                schedules = [each for each in schedules if each.calls] or schedules[-1:]
                if len(schedules) == 1:
                    followed.record.scheduler = _described(schedules[0])
                if key in self._seen and followed.steps:
                    try:
                        followed.record.rates = self._rates(followed, self._seen[key], schedules)
                    except _Unknown as reason:
                        followed.record.no_rates = str(reason)

    def _steps(self, followed: Followed, seen: _Seen) -> Count:
        evidence = self._evidence
        if seen.training and (full := seen.training.run.schedule):
            if full.total_steps > 0 and (seen.training.most_batches or not evidence.lengths_unknown):
                return Count(full.total_steps, full.steps_per_epoch, is_limit=False, depth=2)
        elif evidence.stop is None and not evidence.lengths_unknown and not seen.training:
            if count := self._places.count(followed.steps, followed.made):
                return count
            if not evidence.shortened and followed.record.steps < MOST_CALLS:
                return Count(followed.record.steps, None, is_limit=False, depth=0)
        raise _Unknown("the number of steps in the full run is not known")

    def _count_calls(self, followed: Followed, seen: _Seen, schedule: _Schedule, steps: Count) -> int:
        record, per_epoch = schedule.record, steps.in_outer_turn
        if seen.training:
            between = {later - earlier for earlier, later in itertools.pairwise([*seen.calls, len(schedule.calls)])}
            is_regular = len(between) == 1 and between != {0} and (len(seen.calls) > 1 or steps.total == 1)
            if seen.training.run.trainer or is_regular:
                record.cadence = "step"
                return steps.total * max(*between, 1)
            if per_epoch and len(seen.calls) > 1 and len(schedule.calls) <= math.ceil(len(seen.calls) / per_epoch):
                record.cadence = "epoch"
                return math.ceil(steps.total / per_epoch)
            raise _Unknown("it is not known how often the scheduler is stepped")
        if not schedule.calls:
            return 0
        calls = self._places.count(schedule.calls, schedule.made)
        if calls is None and self._evidence.shortened:
            raise _Unknown("it is not known how often the scheduler is stepped")
        if calls is None:
            return len(schedule.calls)
        if len(schedule.made.levels) > len(followed.made.levels):
            raise _Unknown("the scheduler is made anew in a loop")
        passes = [each for each in followed.passes if each.stack == followed.passes[0].stack]
        batches = self._places.count(passes, followed.made)
        record.batches = batches.total if batches else None
        is_each_batch = record.batches == calls.total > steps.total
        record.cadence = "epoch" if calls.depth < steps.depth else "batch" if is_each_batch else "step"
        return calls.total

    def _rates(self, followed: Followed, seen: _Seen, schedules: list[_Schedule]) -> Rates:
        observed = [rate for rate in seen.rates if rate is not None]
        if len(observed) < len(seen.rates):
            raise _Unknown("the optimizer chooses its own")
        if len(schedules) > 1:
            raise _Unknown("several schedulers change it")
        steps, schedule = self._steps(followed, seen), next(iter(schedules), None)
        if schedule is None and any("initial_lr" in group for group in followed.optimizer.param_groups):
            raise _Unknown("a scheduler that is not torch's sets it")
        points = min(steps.total, MOST_POINTS)
        chosen = [number * (steps.total - 1) // max(points - 1, 1) for number in range(points)]
        if schedule is None:
            expected, values = observed[:1] * len(observed), observed[:1] * points
        else:
            expected, values = self._scheduled(followed, seen, schedule, steps, chosen)
        if not all(math.isclose(a, b, rel_tol=1e-4, abs_tol=1e-15) for a, b in zip(expected, observed, strict=True)):
            raise _Unknown("the job sets it itself")
        return Rates(
            steps.total,
            chosen,
            values,
            curves.nominal_rate(followed.optimizer, schedule and schedule.scheduler),
            steps.in_outer_turn,
            steps.is_limit,
            is_step_count_set=bool(seen.training and seen.training.most_batches),
            is_estimated=self._evidence.lengths_estimated and not (seen.training and seen.training.most_batches),
        )

    def _scheduled(
        self, followed: Followed, seen: _Seen, schedule: _Schedule, steps: Count, chosen: list[int]
    ) -> tuple[list[float], list[float]]:
        """The rates at the rehearsed steps, and at the chosen ones of the full run."""
        if isinstance(schedule.scheduler, lr_scheduler.ReduceLROnPlateau):
            raise _Unknown("it depends on a metric")
        if schedule.jumps or schedule.start is None:
            raise _Unknown("the job tells the scheduler its position")
        calls = self._count_calls(followed, seen, schedule, steps)
        per_call = steps.in_outer_turn if schedule.record.cadence == "epoch" else None
        ahead = min(seen.calls[0], 1)  # The scheduler is stepped before the optimizer.
        positions = [ahead + (step // per_call if per_call else step * calls // steps.total) for step in chosen]
        try:
            expected, values = (curves.rates_after(schedule.start, each) for each in (seen.calls, positions))
        except Exception:  # The job's own function may fail anywhere.
            expected = values = None
        if expected is None or values is None or not all(map(math.isfinite, values)):
            raise _Unknown(f"{schedule.record.built.class_name} cannot be asked ahead")
        schedule.record.calls = calls
        return expected, values


def _described(schedule: _Schedule) -> Scheduler:
    record, last = schedule.record, curves.parts_of(schedule.scheduler)[-1]
    record.step_site = schedule.calls[0].site if schedule.calls else None
    record.built_for = curves.built_for(schedule.scheduler)
    record.repeats = isinstance(last, lr_scheduler.CosineAnnealingLR)
    record.raises_beyond = isinstance(last, lr_scheduler.OneCycleLR)
    record.is_resumed = getattr(schedule.start, "last_epoch", 0) > 0
    return record
