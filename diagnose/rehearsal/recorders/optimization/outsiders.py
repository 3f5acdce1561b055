"""Finds the tensors that a model gained, or that were unfrozen, after its optimizer was made."""

import weakref
from collections.abc import Iterator
from typing import Any

import torch

from diagnose.records.evidence import Site
from diagnose.records.optimization import Outsider
from diagnose.rehearsal import events as on
from diagnose.rehearsal.core import Events, JobCode
from diagnose.rehearsal.core.models import parameters_of
from diagnose.rehearsal.recorders.optimization.optimizers import Optimizers

_STEPS_CHECKED = 16


class Outsiders:
    def __init__(self, code: JobCode, events: Events, optimizers: Optimizers) -> None:
        self._code, self._followed = code, optimizers.followed
        self._parameters: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._made_late: dict[int, tuple[int, Site | None]] = {}  # After how many optimizers, and where.
        self._frozen: dict[int, set[int]] = {}  # When each optimizer was made.
        self._loaded: set[int] = set()
        self._models: weakref.WeakSet[Any] = weakref.WeakSet()
        events.on(on.ParameterMade, self._parameter_made)
        events.on(on.ModelLoaded, lambda loaded: self._loaded.update(map(id, loaded.model.parameters())))
        events.on(on.OptimizerMade, self._optimizer_made)
        events.on(on.Forward, self._forward)
        events.on(on.OptimizerStepped, self._stepped)

    def _parameter_made(self, made: on.ParameterMade) -> None:
        key = id(made.parameter)
        if made.parameter is not None and key not in self._parameters:  # Tying registers a tensor again.
            self._parameters[key] = made.parameter
            self._loaded.discard(key)  # It has the address of one that is gone.
            self._made_late[key] = len(self._followed), self._code.site() if self._followed else None

    def _optimizer_made(self, made: on.OptimizerMade) -> None:
        self._frozen[id(made.optimizer)] = {key for key, each in self._parameters.items() if not each.requires_grad}

    def _forward(self, call: on.Forward) -> None:
        if torch.is_grad_enabled():
            self._models.add(call.module)

    def _stepped(self, step: on.OptimizerStepped) -> None:
        key = id(step.optimizer)
        if (followed := self._followed.get(key)) is None or followed.record.steps > _STEPS_CHECKED:
            return
        own = set(map(id, parameters_of(step.optimizer)))
        held = {id(each) for other in self._followed.values() for each in parameters_of(other.optimizer)}
        models = [model for model in self._models if not own.isdisjoint(map(id, model.parameters()))]
        later = list(self._followed).index(key) + 1
        found = {each.name: each for model in models for each in self._outside(model, held, later, self._frozen[key])}
        followed.record.outsiders = list(found.values())

    def _outside(self, model: Any, held: set[int], later: int, frozen: set[int]) -> Iterator[Outsider]:
        for name, parameter in model.named_parameters():
            if parameter.grad is None or id(parameter) in held or id(parameter) not in self._parameters:
                continue
            optimizers, site = self._made_late[id(parameter)]
            # A pretrained part may be loaded late, and be meant to stay as it is.
            if optimizers >= later and id(parameter) not in self._loaded:
                yield Outsider(name, site)
            elif optimizers < later and id(parameter) in frozen:
                yield Outsider(name, None)
