"""Names modules, and notes which one each weight, gradient and piece of optimizer state belongs to."""

import re
from typing import Any

import torch

from diagnose.rehearsal.core.models import parameters_of
from diagnose.rehearsal.standins.device.ledger import Ledger

_WRAPPERS = re.compile(r"^(?:module\.)?(?:base_model\.model(?:\.|$))?|_(?:fsdp|checkpoint)_wrapped_module\.?")


def module_path(name: str) -> str:
    """`layers.7.mlp.up_proj` is one of `layers.*.mlp.up_proj`, whatever wraps it."""
    return re.sub(r"\.\d+", ".*", _WRAPPERS.sub("", name).rstrip("."), count=1)


class Owners:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._names: dict[int, str] = {}  # By the parameter's id.

    def learn(self, model: Any) -> None:
        for name, tensor in (*model.named_parameters(), *model.named_buffers()):
            self._names[id(tensor)] = module_path(name.rpartition(".")[0])
            self._note(tensor, tensor)

    def follow(self, optimizer: Any) -> None:
        for parameter in parameters_of(optimizer):
            self._note(parameter, parameter.grad, *optimizer.state.get(parameter, {}).values())

    def _note(self, parameter: Any, *tensors: Any) -> None:
        for tensor in tensors if id(parameter) in self._names else ():
            if isinstance(tensor, torch.Tensor) and (number := self._ledger.number(tensor)):
                self._ledger.trace.owners[number] = self._names[id(parameter)]
