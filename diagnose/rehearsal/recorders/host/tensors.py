"""Keeps models weightless and the data real, and tells the holdings of each tensor that a model makes.

A real step's buffers would drown the growth of a small sample, and a narrow twin would keep too little of each turn.
"""

import itertools
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import torch

from diagnose.memory.device.target import Target
from diagnose.rehearsal.core import Events
from diagnose.rehearsal.events import Backward, Forward, Generating, Layer, ParameterMade, Saving
from diagnose.rehearsal.recorders.host.holdings import Holding, Holdings
from diagnose.rehearsal.recorders.host.meter import Meter
from diagnose.rehearsal.recorders.host.repeats import RepeatedLayers
from diagnose.rehearsal.standins.layouts import Layout, Operation, tensors_of
from diagnose.rehearsal.standins.weightless import Weightless

_CONSTRUCTOR_DEPTH = 12


class ModelTensors(Weightless):
    def __init__(self, target: Target | None, meter: Meter, events: Events) -> None:
        super().__init__()
        self.target, self.meter, self.holdings = target, meter, Holdings(meter)
        self.depth = 0  # Of calls into a model.
        self.ran_on_device = False  # The latest pass.
        self._on_device: bool | None = None  # Where results go. With None, to wherever an input is.
        self._repeats = RepeatedLayers()
        self._skips_repeats = False
        events.on(ParameterMade, lambda made: self._claim(made.parameter))
        events.on(Forward, self._forward)
        events.on(Layer, self._layer)
        events.on(Backward, self._backward)
        events.on(Saving, self._saving)
        events.on(Generating, self._generating)

    @property
    def has_gpu(self) -> bool:
        return self.target.kind in ("cuda", "mps") if self.target else self.meter.run.needs_gpu

    def asks_for_gpu(self) -> bool:
        """The job does something that only works on one. Unless the target says otherwise, it will then have one."""
        self.meter.run.needs_gpu = True
        return self.has_gpu

    @contextmanager
    def placing(self, on_device: bool) -> Iterator[None]:
        before, self._on_device = self._on_device, on_device
        try:
            yield
        finally:
            self._on_device = before

    @contextmanager
    def weightless(self, on_device: bool) -> Iterator[None]:
        self.depth += 1
        try:
            with self.placing(on_device):
                yield
        finally:
            self.depth -= 1

    def _allocate(self, layout: Layout) -> Any:
        tensor = super()._allocate(layout)
        in_graph = self.depth > 0 and torch.is_grad_enabled()
        self.holdings.add(tensor, layout.size, "device" if self._on_device else "ram", in_graph)
        return tensor

    def _on_real_inputs(self, operation: Operation, args: Any, kwargs: Any, tensors: list[Any], key: Any) -> Any:
        if operation.name == "empty_like" and args[0].is_meta and str(kwargs.get("device")) == "cpu":  # `to_empty`.
            return self._allocate(self._result(operation, args, kwargs, key))
        if self.depth or (not tensors and _builds_a_module(sys._getframe())):
            return super()._on_real_inputs(operation, args, kwargs, tensors, key)
        return operation.function(*args, **kwargs)

    def _skip_update(self, operation: Operation, args: Any, kwargs: Any) -> Any:
        written = tensors_of([args[place] for place, _ in operation.written if place < len(args)])
        for holding in self.holdings.among(written):
            self.holdings.note_write(holding)
        return super()._skip_update(operation, args, kwargs)

    def run(self, operation: Operation, args: Any, kwargs: dict[str, Any], tensors: list[Any], key: Any) -> Any:
        if self._on_device is None and self.has_gpu and any(map(self.is_on_device, tensors)):
            with self.placing(on_device=True):
                return super().run(operation, args, kwargs, tensors, key)
        return super().run(operation, args, kwargs, tensors, key)

    def is_on_device(self, tensor: Any) -> bool:
        holding = self.holdings.of(tensor)
        return holding is not None and holding.place == "device"

    def copied_to_ram(self, tensor: Any) -> Any:
        """A copy, since a slice no longer keeps what it was taken from."""
        if not self.is_on_device(tensor):
            return tensor
        with self.placing(on_device=False):
            return tensor.clone()

    def _claim(self, parameter: Any) -> None:
        """Small weights are real, and would make a model's arithmetic real too. Their bytes are measured."""
        if parameter is not None and not torch.nn.parameter.is_lazy(parameter) and not parameter.is_meta:
            self.forget_values(parameter)
            holding = self.holdings.of(parameter) or self.holdings.add(parameter, 0, "ram")
            self.holdings.change([holding], is_weight=True)

    def weights_of(self, module: Any) -> list[Holding]:
        """Those that were cast or copied were never claimed."""
        tensors = (*module.parameters(), *module.buffers())
        weights = self.holdings.among(each for each in tensors if not torch.nn.parameter.is_lazy(each))
        self.holdings.change([each for each in weights if not each.is_weight], is_weight=True)
        return weights

    def _forward(self, call: Forward) -> Iterator[None]:
        use, weights = self.holdings.use, self.weights_of(call.module)
        # The layers that a device map leaves in RAM are the last, and they too are computed on the device.
        first = next((each for each in weights if each.size), next(iter(weights), None))
        is_on_ipus = self.target is not None and self.target.kind == "ipu"  # They leave the weights in RAM too.
        self.ran_on_device = is_on_ipus or (first is not None and first.place == "device")
        if self.ran_on_device:
            use.beside_device = max(use.beside_device or 0, self.holdings.totals["ram"])
        else:
            use.runs_on_cpu = True
        self._skips_repeats = self.ran_on_device and self.meter.run.sampling.shallow
        if self._skips_repeats:
            self._repeats.learn(call.module)
        self.holdings.highest = before = self.holdings.totals["ram"]
        with self.weightless(self.ran_on_device):
            yield
        run = self.meter.run
        run.largest_forward = max(run.largest_forward, self.holdings.highest - before)
        self._skips_repeats = False
        self._repeats.end_pass()

    def _layer(self, call: Layer) -> Iterator[None] | None:
        return self._repeats.call(call) if self._skips_repeats else None

    def _backward(self, _: Backward) -> Iterator[None]:
        holdings = self.holdings
        holdings.use.trains = True
        if holdings.totals["disk"] and not self.ran_on_device:  # A model that trains cannot stay there.
            holdings.change(holdings.at("disk"), place="ram")
        with self.weightless(self.ran_on_device):
            yield

    def _generating(self, _: Generating) -> None:
        self.meter.run.generates = True

    def _saving(self, saving: Saving) -> None:
        size = sum(each.size for each in self.holdings.among(saving.copied) if each.place == "device")
        self.holdings.use.saving = int(max(self.holdings.use.saving, min(size, saving.most_bytes)))

    def forget_shapes(self) -> None:
        """The shape cache grows with every new batch shape, which is not the job's doing."""
        self._layouts.clear()


def _builds_a_module(innermost: FrameType) -> bool:
    frames = itertools.islice(traceback.walk_stack(innermost), _CONSTRUCTOR_DEPTH + 1)
    constructors = (frame for frame, _ in frames if frame.f_code.co_name in ("__init__", "_apply"))
    return any(isinstance(frame.f_locals.get("self"), torch.nn.Module) for frame in constructors)
