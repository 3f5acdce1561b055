"""Fused kernels for norms, gates and losses. They keep and allocate what the real ones do, and compute no values."""

import inspect
import types
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

_GATED = {"gate_proj", "up_proj", "down_proj", "act_fn"}
_GATED_IN_ONE = {"gate_up_proj", "down_proj", "activation_fn"}
_WRITTEN_OUT = ("NewGELUActivation", "FastGELUActivation", "QuickGELUActivation")


class _Norm(torch.autograd.Function):  # type: ignore[misc]
    """Keeps its input and one number for each row, where the unfused one keeps two more tensors in float32."""

    @staticmethod
    def forward(context: Any, inputs: Any, weight: Any, in_place: bool) -> Any:
        inputs = inputs.contiguous()
        output = inputs.clone()
        context.save_for_backward(inputs, weight, inputs.sum(-1, dtype=torch.float32))
        context.in_place = in_place
        return output

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        weight = context.saved_tensors[1]
        of_inputs = gradient.contiguous() if context.in_place else gradient.clone()
        return of_inputs, torch.zeros_like(weight) if context.needs_input_grad[1] else None, None


class _Gate(torch.autograd.Function):  # type: ignore[misc]
    """Keeps its two inputs, and not the activation of the first. Their gradients take their places."""

    @staticmethod
    def forward(context: Any, gate: Any, up: Any) -> Any:
        gate, up = gate.contiguous(), up.contiguous()
        context.save_for_backward(gate, up)
        return gate * up

    @staticmethod
    def backward(context: Any, _: Any) -> Any:
        return tuple(each.detach() for each in context.saved_tensors)


class _Loss(torch.autograd.Function):  # type: ignore[misc]
    """Cross entropy that keeps the logits as they are, and no probabilities."""

    @staticmethod
    def forward(context: Any, logits: Any, in_place: bool, by_row: bool) -> Any:
        context.save_for_backward(logits)
        context.in_place = in_place
        losses = logits.amax(-1).float()
        return losses if by_row else losses.mean()

    @staticmethod
    def backward(context: Any, _: Any) -> Any:
        logits = context.saved_tensors[0].detach()
        return logits if context.in_place else logits.clone(), None, None


class _ChunkedLoss(torch.autograd.Function):  # type: ignore[misc]
    """Liger's head and cross entropy in one. It makes both gradients at once, from a few rows of logits at a time."""

    @staticmethod
    def forward(context: Any, hidden: Any, weight: Any, sums_in_place: bool, by_row: bool) -> Any:
        (tokens, width), trains = hidden.shape, context.needs_input_grad[0]
        parts = -(-len(weight) // width)  # So that a chunk of logits is about as large as the hidden states.
        rows = 1 << (-(-tokens // parts) - 1).bit_length()
        of_hidden = torch.zeros_like(hidden)
        of_weight = torch.zeros_like(weight) if trains and context.needs_input_grad[1] else None
        for chunk, its_gradient in zip(hidden.split(rows), of_hidden.split(rows), strict=True):
            logits = chunk @ weight.t()
            if trains:
                its_gradient.copy_(logits @ weight)
            if of_weight is not None and sums_in_place and logits.dtype != torch.float32:
                of_weight.addmm_(logits.t(), chunk.to(logits.dtype))
            elif of_weight is not None:
                of_weight += (logits.t() @ chunk).float()
            del logits
        context.save_for_backward(of_hidden, of_weight)
        losses = hidden.amax(-1).float()
        return losses if by_row else losses.mean()

    @staticmethod
    def backward(context: Any, _: Any) -> Any:
        return *context.saved_tensors, None, None


def norm(inputs: Any, weight: Any, in_place: bool = True) -> Any:
    return _Norm.apply(inputs, weight, in_place)


def loss(logits: Any, in_place: bool, by_row: bool = False) -> Any:
    return _Loss.apply(logits, in_place, by_row)


def chunked_loss(hidden: Any, weight: Any, capability: tuple[int, int], by_row: bool = False) -> Any:
    """Before Ampere, each chunk's share of the head's gradient is a tensor of its own."""
    return _ChunkedLoss.apply(hidden.flatten(0, -2), weight, capability >= (8, 0), by_row)


def _replace_forward(module: Any, forward: Callable[[Any, Any], Any], applies: Callable[[], bool]) -> None:
    def choose(self: Any, inputs: Any) -> Any:
        return forward(self, inputs) if applies() else type(self).forward(self, inputs)

    module.forward = types.MethodType(choose, module)  # A copy of the module gets it too.


def _has_one_input(module: Any) -> bool:
    return len(inspect.signature(type(module).forward).parameters) == 2


def is_rms_norm(module: Any) -> bool:
    has_weight = isinstance(getattr(module, "weight", None), torch.Tensor)
    return type(module).__name__.endswith("RMSNorm") and has_weight and _has_one_input(module)


def fuse_norms(norms: list[Any], in_place: bool = True, applies: Callable[[], bool] = lambda: True) -> None:
    for each in norms:
        _replace_forward(each, lambda self, inputs: norm(inputs, self.weight, in_place), applies)


def _gated(mlp: Any, inputs: Any) -> Any:
    if hasattr(mlp, "gate_up_proj"):
        return mlp.down_proj(_Gate.apply(*mlp.gate_up_proj(inputs).chunk(2, -1)))
    return mlp.down_proj(_Gate.apply(mlp.gate_proj(inputs), mlp.up_proj(inputs)))


def fuse_gates(model: Any, applies: Callable[[], bool] = lambda: True) -> None:
    for each in model.modules():
        if {name for name, _ in each.named_children()} in (_GATED, _GATED_IN_ONE) and _has_one_input(each):
            _replace_forward(each, _gated, applies)


def fuse_activations(model: Any, applies: Callable[[], bool] = lambda: True) -> None:
    """transformers writes these out as formulas, each step of which keeps a tensor."""
    for each in model.modules():
        if type(each).__name__ in _WRITTEN_OUT:
            _replace_forward(each, lambda _, inputs: F.gelu(inputs), applies)
