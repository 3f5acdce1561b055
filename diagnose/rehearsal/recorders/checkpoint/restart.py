"""Interrupts the job at the first step after a save, and compares that with the first step of its next start."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from diagnose.records.checkpoints import Restart
from diagnose.records.evidence import Evidence, Site
from diagnose.rehearsal import events as on
from diagnose.rehearsal.core import Events, JobCode
from diagnose.rehearsal.core.models import parameters_of
from diagnose.rehearsal.core.restarts import Interrupted
from diagnose.rehearsal.recorders.checkpoint.contents import COUNTER, Contents
from diagnose.rehearsal.recorders.checkpoint.trained import Trained, fingerprint

_SHORT_COUNTER = re.compile(r"i|e|ep|it|t")
# With the optimizer's rate restored, these go on rightly from a new start.
_WITHOUT_POSITION = (torch.optim.lr_scheduler.ExponentialLR,)


@dataclass
class _State:
    """Of the run, just before an optimizer step."""

    numbers: dict[str, int]
    weights: list[float] | None
    has_state: dict[Site | None, bool]  # For the latest optimizer from each line.
    steps_stateful: bool
    scheduler_step: int | None


class Restarter:
    def __init__(self, evidence: Evidence, code: JobCode, events: Events, trained: Trained) -> None:
        self._record, self._code, self._trained = evidence.checkpoints, code, trained
        self._first: _State | None = None
        self._last: _State | None = None
        self._loaded: list[Any] = []
        events.on(on.Restarting, self._restarting)
        events.on(on.OptimizerStep, self._step)
        events.on(on.Restoring, self._restoring)
        events.on(on.StateLoading, self._loading)

    def _restarting(self, _: on.Restarting) -> None:
        self._record.restart = Restart()
        self._trained.optimizers.clear()
        self._trained.schedulers.clear()

    def _variables(self) -> dict[str, Any]:
        frames = [frame for _, frame in self._code.frames()]
        return {name: value for frame in reversed(frames) for name, value in frame.f_locals.items()}

    def _state(self, optimizer: Any) -> _State:
        schedulers = [
            each
            for each in self._trained.schedulers
            if each.optimizer.param_groups[0]["params"][0] is optimizer.param_groups[0]["params"][0]
            if not isinstance(each, _WITHOUT_POSITION)
        ]
        return _State(
            {name: value for name, value in self._variables().items() if type(value) is int},
            fingerprint(parameters_of(optimizer)),
            {made.built.site: any(made.optimizer.state.values()) for made in self._trained.optimizers},
            any(optimizer.state.values()),
            max((each.last_epoch for each in schedulers), default=None),
        )

    def _step(self, step: on.OptimizerStep) -> None:
        if restart := self._record.restart:
            if self._first and self._last and not restart.reached_step:
                self._compare(restart, self._first, self._last, self._state(step.optimizer))
            raise Interrupted
        self._last = self._state(step.optimizer)
        self._first = self._first or self._last
        if any(save.step and save.path and "weights" in save.parts for save in self._record.saves):
            raise Interrupted

    def _restoring(self, restoring: on.Restoring) -> Iterator[None]:
        if (restart := self._record.restart) and self._code.files.shadow.was_written(restoring.path):
            restart.load = restart.load or self._code.site()
            yield
            self._loaded.append(restoring.content)

    def _loading(self, _: on.StateLoading) -> None:
        restart = self._record.restart
        if restart is None or restart.load is None:
            return
        restart.weights_load = self._code.site()
        frame = next(frame for _, frame in self._code.frames())
        things = {"checkpoint": self._loaded, "optimizer": [made.optimizer for made in self._trained.optimizers]}
        things["scheduler"] = self._trained.schedulers
        for part, objects in things.items():
            names = [n for n, each in (frame.f_globals | frame.f_locals).items() if any(each is o for o in objects)]
            restart.variables |= {part: names[0]} if len(objects) == 1 and names else {}

    def _read_weights(self) -> bool:
        """Whether the job read weights itself. Those that a library loads into an adapter are left out here."""
        contents = Contents()
        contents.add(self._loaded)
        has_adapter = any("peft_config" in vars(each) for root in self._trained.roots for each in root.modules())
        return not has_adapter and any(tensor.dim() > 1 for _, tensor in contents.tensors)

    def _compare(self, restart: Restart, first: _State, last: _State, now: _State) -> None:
        restart.reached_step, restart.step_stack = True, self._code.stack()
        restart.moved = [name for name, value in now.numbers.items() if first.numbers.get(name) != value]
        if restart.weights_load is None and now.weights != last.weights and self._read_weights():
            restart.lost.append("weights")
        emptied = [site for site, has in now.has_state.items() if not has and last.has_state.get(site)]
        if emptied or (last.steps_stateful and not now.steps_stateful):
            restart.lost.append("optimizer")
        if last.scheduler_step is not None and now.scheduler_step is not None:
            restart.figures = {"scheduler_step": last.scheduler_step, "scheduler_step_resumed": now.scheduler_step}
            if now.scheduler_step == first.scheduler_step != last.scheduler_step:
                restart.lost.append("scheduler")
        counters = [
            name
            for name, value in last.numbers.items()
            if (COUNTER.search(name) or _SHORT_COUNTER.fullmatch(name)) and first.numbers.get(name, value) != value
        ]
        if counters and not set(counters) & set(restart.moved):
            restart.lost.append("step")
