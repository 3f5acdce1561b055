"""Passes over a model's repeated layers. What they compute on a device takes no RAM, and most of a run's time."""

import itertools
import weakref
from collections.abc import Iterator
from typing import Any

import torch

from diagnose.rehearsal.events import Layer
from diagnose.rehearsal.standins.layouts import tensors_of

_LAYERS_RUN = 2


def _build(layer: Any) -> tuple[Any, ...]:
    return type(layer), *(each.shape for each in layer.parameters())


class RepeatedLayers:
    def __init__(self) -> None:
        self._models: weakref.WeakSet[Any] = weakref.WeakSet()
        self._repeats: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()  # Of each layer in a stack.
        self._latest: Any = None  # The output of the layer before, if it had the shape of its input.

    def learn(self, model: Any) -> None:
        if model not in self._models:
            self._models.add(model)
            for stack in model.modules():
                if isinstance(stack, torch.nn.ModuleList) and len(stack) > _LAYERS_RUN:
                    for place, (before, layer) in enumerate(itertools.pairwise(stack), 1):
                        self._repeats[layer] = place >= _LAYERS_RUN and _build(before) == _build(layer)

    def call(self, call: Layer) -> Iterator[None]:
        """A layer that is given the output of one just like it would return something of the same shape."""
        repeats, given = self._repeats.get(call.module), next(iter(call.args), None)
        if repeats is None or not isinstance(given, torch.Tensor):
            return
        if repeats and any(given is each for each in tensors_of(self._latest)[:1]):
            call.is_skipped, call.output = True, self._latest
            return
        yield
        self._latest = call.output if any(each.shape == given.shape for each in tensors_of(call.output)[:1]) else None

    def end_pass(self) -> None:
        self._latest = None
