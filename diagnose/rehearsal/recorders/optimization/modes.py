"""Finds models that train in eval mode from their first step to their last, although the job did not choose that."""

import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType
from typing import Any

import torch

from diagnose.records.evidence import Site
from diagnose.records.optimization import EvalMode, Optimization
from diagnose.rehearsal import events as on
from diagnose.rehearsal.core import Events, JobCode
from diagnose.rehearsal.core.models import library_model, parameters_of
from diagnose.rehearsal.recorders.current_run import CurrentRun
from diagnose.rehearsal.recorders.training.passes import random_layers


@dataclass
class _Choice:
    """The job's own call of `eval()`."""

    site: Site
    function: CodeType
    was_for_evaluation: bool = False  # That function went on to run the model without gradients.


class Modes:
    def __init__(self, record: Optimization, code: JobCode, events: Events, run: CurrentRun) -> None:
        self._record, self._code, self._events, self._run = record, code, events, run
        self._choices: weakref.WeakKeyDictionary[Any, _Choice] = weakref.WeakKeyDictionary()
        self._in_train_mode: weakref.WeakSet[Any] = weakref.WeakSet()
        self._passes: dict[Any, EvalMode] = {}  # Since the last step.
        self._found: dict[int, EvalMode] = {}
        events.on(on.ModeSet, self._mode_set)
        events.on(on.Forward, self._forward)
        events.on(on.OptimizerStepped, self._stepped)

    def _mode_set(self, event: on.ModeSet) -> None:
        if event.training or self._events.current(on.ModelLoading) or next(event.module.children(), None) is None:
            return
        if self._code.called_by_user(through=("torch", "transformers")):
            site, frame = next(self._code.frames())
            self._choices[event.module] = _Choice(site, frame.f_code)

    def _functions(self) -> Iterator[CodeType]:
        return (frame.f_code for _, frame in self._code.frames())

    def _forward(self, call: on.Forward) -> None:
        if call.module in self._in_train_mode or self._events.current(on.Evaluating):
            return
        model = library_model(call.module)
        model = call.module if model is None else model
        choice = self._choices.get(model)
        if not torch.is_grad_enabled():
            if choice and choice.function in self._functions():
                choice.was_for_evaluation = True
        elif model.training:
            self._in_train_mode.add(call.module)
            self._passes.pop(model, None)
            if self._found.pop(id(model), None):
                self._record.eval_modes = list(self._found.values())
        elif choice is None or (choice.was_for_evaluation and choice.function not in self._functions()):
            layers = sum(not layer.training for layer in random_layers(model))
            if layers:
                name, stack = type(model).__name__, self._code.stack()
                self._passes[model] = EvalMode(name, None, stack, layers, choice.site if choice else None)

    def _stepped(self, step: on.OptimizerStepped) -> None:
        stepped = {id(each) for each in parameters_of(step.optimizer) if each.grad is not None}
        for model, found in self._passes.items():
            if not stepped.isdisjoint(map(id, model.parameters())):
                found.run = self._run.place()
                self._found.setdefault(id(model), found)
        self._passes, self._record.eval_modes = {}, list(self._found.values())
