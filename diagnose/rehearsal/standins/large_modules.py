"""A module of the job's own has no twin. One that is too large to run goes weightless, and keeps its real shape."""

import weakref
from typing import Any

import torch

from diagnose.records.evidence import Evidence
from diagnose.rehearsal.core import Events
from diagnose.rehearsal.core.models import library_model
from diagnose.rehearsal.core.tensors import tensors_in
from diagnose.rehearsal.events import Forward, ModelLoading, ParameterMade
from diagnose.rehearsal.standins.weightless import Weightless

_MOST_PRODUCTS = 3 * 10**10  # Tokens times weights. A step with more takes seconds, and its logits gigabytes.


def _tokens_in(tensor: Any) -> int:
    """Ids, or a sequence of vectors."""
    if tensor.dim() == 3 and tensor.is_floating_point():
        return int(tensor.shape[0] * tensor.shape[1])
    return int(tensor.numel()) if tensor.dim() == 2 and tensor.dtype == torch.long else 0


class LargeModules:
    def __init__(self, most_parameters: int, evidence: Evidence, events: Events) -> None:
        self._most, self._evidence, self._events = most_parameters, evidence, events
        self._parameters: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._count = 0  # It also counts those that are gone, until it is taken again.
        events.on(ParameterMade, self._parameter_made)
        events.on(Forward, self._forward)

    def _parameter_made(self, made: ParameterMade) -> None:
        """Its memory is still untouched: a layer fills its weights after it has registered them."""
        parameter = made.parameter
        if parameter is None or torch.nn.parameter.is_lazy(parameter) or parameter.is_meta:
            return
        self._parameters[id(parameter)] = parameter
        if Weightless.in_force:
            Weightless.in_force.forget_values(parameter)
        elif not self._events.current(ModelLoading):
            self._count += parameter.numel()
            if self._count > self._most:
                self._count = sum(each.numel() for each in self._parameters.values())
            if self._count > self._most:
                self._go_weightless()

    def _forward(self, call: Forward) -> None:
        if Weightless.in_force:
            self._evidence.model_shape = "weightless"  # A twin may have been made since.
        elif library_model(call.module) is None:
            inputs = (each for _, each in tensors_in((call.args, call.kwargs)))
            tokens = max(map(_tokens_in, inputs), default=0)
            tables = {id(each.weight) for each in call.module.modules() if isinstance(each, torch.nn.Embedding)}
            heads = {id(each.weight) for each in call.module.modules() if isinstance(each, torch.nn.Linear)}
            weights = sum(each.numel() for each in call.module.parameters() if id(each) not in tables - heads)
            if tokens * weights > _MOST_PRODUCTS:
                self._go_weightless()

    def _go_weightless(self) -> None:
        mode = Weightless()
        for parameter in self._parameters.values():
            mode.forget_values(parameter)
        mode.begin(self._evidence)
