"""Reads an object that is saved: its tensors, and the other parts of a run that it holds."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from diagnose.records.checkpoints import Part

COUNTER = re.compile(r"epoch|step|iter", re.IGNORECASE)
_SETTING = re.compile(r"num|max|total|per_|every|warm|accum|epochs$|^n_", re.IGNORECASE)
_PLAIN = (type(None), bool, int, float, complex, str, bytes, bytearray, set, torch.dtype, torch.device, torch.Size)
_MOST_ITEMS = 10_000  # A longer list is data, and so is a list of numbers or texts.
_MOST_DEPTH = 8


def named_tensors(module: Any) -> dict[str, Any]:
    return dict([*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)])


def address_of(tensor: Any) -> int:
    """Views and `state_dict` entries have the address of their tensor. Zero for one without memory."""
    return 0 if tensor.is_sparse or tensor.is_quantized else int(tensor.untyped_storage().data_ptr())


def _is_data(value: Any) -> bool:
    if isinstance(value, list) and value and type(value[0]) in _PLAIN and type(value[-1]) in _PLAIN:
        return True
    return not isinstance(value, Mapping) and len(value) > _MOST_ITEMS


@dataclass
class Contents:
    tensors: list[tuple[str, Any]] = field(default_factory=list)  # Each with its own key, if it has one.
    optimizer_state: list[Any] = field(default_factory=list)
    parts: dict[Part, str | None] = field(default_factory=dict)
    keys: list[str] = field(default_factory=list)
    foreign_types: set[str] = field(default_factory=set)
    tokenizers: list[Any] = field(default_factory=list)

    def add(self, content: Any) -> None:
        is_of_parts = isinstance(content, Mapping) and not all(map(torch.is_tensor, content.values()))
        if not is_of_parts or content.keys() & {"param_groups", "last_epoch"}:
            self._walk(content, "", None, 0)
            return
        self.keys += [key for key in content if isinstance(key, str) and key.isidentifier()]
        for key, value in content.items():
            if type(value) is int and COUNTER.search(str(key)) and not _SETTING.search(str(key)):
                self.parts.setdefault("step", str(key))
            self._walk(value, str(key), str(key), 1)

    def _walk(self, value: Any, key: str, top: str | None, depth: int) -> None:
        kind = type(value)
        if isinstance(value, torch.Tensor):
            self.tensors.append((key, value))
        elif isinstance(value, Mapping) and value.keys() >= {"state", "param_groups"}:
            self.parts.setdefault("optimizer", top)
            states = (
                each for state in value["state"].values() if isinstance(state, Mapping) for each in state.values()
            )
            self.optimizer_state += filter(torch.is_tensor, states)
        elif isinstance(value, Mapping | list | tuple) and kind is not torch.Size:
            if isinstance(value, Mapping) and "last_epoch" in value:
                self.parts.setdefault("scheduler", top)
            if depth < _MOST_DEPTH and not _is_data(value):
                for name, item in value.items() if isinstance(value, Mapping) else (("", each) for each in value):
                    self._walk(item, str(name), top, depth + 1)
        elif kind not in _PLAIN and not kind.__module__.startswith("diagnose."):
            self.foreign_types.add(f"{kind.__module__}.{kind.__name__}")
            if isinstance(value, torch.nn.Module):
                self.tensors += named_tensors(value).items()
            elif isinstance(value, torch.optim.Optimizer):
                self._walk({"state": value.state, "param_groups": None}, key, top, depth)
            elif isinstance(value, torch.optim.lr_scheduler.LRScheduler):
                self.parts.setdefault("scheduler", top)
            elif hasattr(kind, "add_tokens"):
                self.tokenizers.append(value)
