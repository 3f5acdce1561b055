"""Reads the operations with which a loss that is written by hand meets its targets.

Each reader takes the operation's arguments, and gives None for the many calls that are something else.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from diagnose.records.evidence import LossKind
from diagnose.rehearsal.core.tensors import producer_of
from diagnose.rehearsal.events import LossComputed

_CLASS_SCORES = ("LogSoftmax", "Softmax")


def _loss(function: str, kind: LossKind, output: Any, target: Any, is_guess: bool = True) -> LossComputed:
    return LossComputed(function, kind, output, target, is_unreduced=True, inside_library=False, is_guess=is_guess)


def _are_classes(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype == torch.int64 and value.dim() == 1


def _gather(input: Any = None, dim: Any = None, index: Any = None, **_: Any) -> LossComputed | None:
    if not (torch.is_tensor(input) and torch.is_tensor(index)) or dim not in (-1, input.dim() - 1):
        return None
    if index.shape != (*input.shape[:-1], 1) or not (producer := producer_of(input.grad_fn)).startswith(_CLASS_SCORES):
        return None
    if input.dim() == 3 and producer.startswith("LogSoftmax"):  # A language model's cross entropy.
        return _loss("log_softmax and gather", "classes", input.flatten(0, 1), index.flatten(), is_guess=False)
    return _loss("the gather of class scores", "classes", input, index.flatten()) if input.dim() == 2 else None


def _index(scores: Any, key: Any) -> LossComputed | None:
    """`scores[range(rows), classes]`."""
    if type(key) is not tuple or len(key) != 2 or not _are_classes(key[1]) or isinstance(key[0], slice):
        return None
    is_loss = scores.dim() == 2 and len(key[1]) == len(scores) and producer_of(scores.grad_fn).startswith(_CLASS_SCORES)
    return _loss("the indexing of class scores", "classes", scores, key[1]) if is_loss else None


def _one_hot(tensor: Any = None, num_classes: Any = -1) -> LossComputed | None:
    if not _are_classes(tensor) or type(num_classes) is not int or num_classes < 2:
        return None
    return _loss("one_hot", "classes", torch.empty(len(tensor), num_classes, device="meta"), tensor)


def _difference(input: Any = None, other: Any = None, *_: Any, **__: Any) -> LossComputed | None:
    if not (torch.is_tensor(input) and torch.is_tensor(other)) or input.requires_grad == other.requires_grad:
        return None
    output, target = (input, other) if input.requires_grad else (other, input)
    if output.grad_fn is None or not 1 <= target.dim() <= 2:
        return None
    # An axis that was added for this very subtraction asks for every pair.
    lacks_axis = output.shape == (*target.shape, 1) and not output.grad_fn.name().startswith(("Unsqueeze", "View"))
    has_extra_axis = target.shape == (*output.shape, 1)
    is_loss = output.shape == target.shape or (min(output.dim(), target.dim()) == 1 and (lacks_axis or has_extra_axis))
    return _loss("the subtraction", "regression", output, target) if is_loss else None


READERS: dict[Any, Callable[..., LossComputed | None]] = {
    **dict.fromkeys((torch.gather, torch.Tensor.gather), _gather),
    **dict.fromkeys((torch.sub, torch.Tensor.sub, torch.Tensor.__sub__), _difference),
    torch.Tensor.__getitem__: _index,
    F.one_hot: _one_hot,
}
