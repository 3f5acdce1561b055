"""Follows models and their results between RAM and the device, although all of them say that they are on the CPU."""

from collections.abc import Iterator

import torch

from diagnose.rehearsal.core import Events
from diagnose.rehearsal.events import Creation, DeviceChosen, ModuleMove, Place, TensorMove
from diagnose.rehearsal.recorders.host.tensors import ModelTensors


class Moves:
    def __init__(self, events: Events, tensors: ModelTensors) -> None:
        self.stays_on_cpu = False  # The job told its trainer to.
        self._tensors = tensors
        events.on(DeviceChosen, self._choose)
        events.on(Creation, self._create)
        events.on(ModuleMove, self._move_module)
        events.on(TensorMove, self._move_result)

    def is_device(self, place: Place) -> bool:
        if place.is_accelerator:
            return self._tensors.asks_for_gpu()
        is_cpu = isinstance(place.given, str | torch.device) and str(place.given).startswith("cpu")
        return is_cpu and self._tensors.has_gpu and not (self.stays_on_cpu or place.is_jobs_cpu)

    def _choose(self, chosen: DeviceChosen) -> None:
        self.stays_on_cpu = chosen.stays_on_cpu
        if chosen.needs_gpu:
            self._tensors.asks_for_gpu()

    def _create(self, creation: Creation) -> Iterator[None]:
        tensors, place = self._tensors, creation.place
        if place.is_accelerator:  # `torch.zeros(n, device="cuda")` takes no RAM.
            with tensors.weightless(on_device=tensors.asks_for_gpu()):
                yield
        elif isinstance(place.given, torch.device) and tensors.holdings.totals["device"] and not place.is_jobs_cpu:
            with tensors.placing(on_device=True):
                yield

    def _move_module(self, move: ModuleMove) -> None:
        holdings, weights = self._tensors.holdings, self._tensors.weights_of
        if move.place.is_jobs_cpu:
            holdings.change([each for each in weights(move.module) if each.place == "device"], place="ram")
        elif self.is_device(move.place):
            holdings.change(weights(move.module), place="device")

    def _move_result(self, move: TensorMove) -> Iterator[None]:
        if move.place.is_jobs_cpu:
            yield
            move.output = None if move.failed else self._tensors.copied_to_ram(move.output)
