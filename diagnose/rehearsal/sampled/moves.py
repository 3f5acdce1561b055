"""Follows models and their results between RAM and the device, although all of them say that they are on the CPU."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from diagnose.rehearsal.sampled.tensors import ModelTensors
from diagnose.rehearsal.stage import Stage
from diagnose.rehearsal.standins.devices import names_accelerator


class Moves(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, stage: Stage) -> None:
        super().__init__()
        self.stays_on_cpu = False  # The job told its Trainer to.
        self._stage = stage
        self._tensors: ModelTensors = stage.shared(ModelTensors)
        self._own_cpus: list[Any] = []  # The job's own `torch.device("cpu")`, unlike the `device` of a tensor.

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        place = kwargs.get("device") if kwargs else None
        if place is not None and names_accelerator(place):  # `torch.zeros(n, device="cuda")` takes no RAM.
            with self._tensors.weightless(on_device=self._tensors.asks_for_gpu()):
                return function(*args, **kwargs | {"device": "cpu"})
        if isinstance(place, torch.device) and self._tensors.holdings.totals["device"] and not self._names_cpu(place):
            with self._tensors.placing(on_device=True):
                return function(*args, **kwargs)
        result = function(*args, **kwargs or {})
        if function is torch.device and result.type == "cpu" and self._stage.called_by_user():
            self._own_cpus = [result, *self._own_cpus[:7]]
        return result

    def _names_cpu(self, place: Any) -> bool:
        """Libraries find no GPU here, so they name the CPU where they would name the target."""
        if isinstance(place, str):
            return place == "cpu" and self._stage.called_by_user()
        return any(place is each for each in self._own_cpus)

    def move_module(self, module: Any, place: Any) -> None:
        tensors = self._tensors
        if self._names_cpu(place):
            on_device = [each for each in tensors.weights_of(module) if each.place == "device"]
            tensors.holdings.change(on_device, place="ram")
        elif tensors.asks_for_gpu() if names_accelerator(place) else self.is_target(place):
            tensors.holdings.change(tensors.weights_of(module), place="device")

    def is_target(self, place: Any) -> bool:
        is_cpu = isinstance(place, str | torch.device) and str(place).startswith("cpu")
        return is_cpu and self._tensors.has_gpu and not (self.stays_on_cpu or self._names_cpu(place))

    def move_result(self, tensor: Any, place: Any) -> Any:
        return self._tensors.copied_to_ram(tensor) if self._names_cpu(place) else tensor


def install(stage: Stage) -> None:
    moves: Moves = stage.shared(Moves)
    tensors: ModelTensors = stage.shared(ModelTensors)
    wrap = stage.patches.wrap
    moves.__enter__()  # For the rest of the process.

    @wrap(torch.nn.Module, "to")
    def module_to(original: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
        moves.move_module(module, kwargs.get("device", next(iter(args), None)))
        return original(module, *args, **kwargs)

    @wrap(torch.Tensor, "to")
    def tensor_to(original: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
        return moves.move_result(original(tensor, *args, **kwargs), kwargs.get("device", next(iter(args), None)))

    wrap(torch.nn.Module, "cuda")(lambda _, module, *__, **___: module.to("cuda"))
    wrap(torch.nn.Module, "cpu")(lambda _, module: module.to("cpu"))
    wrap(torch.Tensor, "cpu")(lambda _, tensor, *__, **___: tensors.copied_to_ram(tensor))
