"""Cuts a model's layers to one rank's share, as the plan of transformers for tensor parallelism says."""

import re
from collections.abc import Mapping
from typing import Any

import torch

from diagnose.rehearsal.standins.device.tracer import Tracer

# The dimension of the weight that each style divides. Those that end in "rep" are the names in version 4.
_DIVIDED = {
    **dict.fromkeys(("colwise", "colwise_gather_output", "colwise_rep", "embedding_rowwise"), 0),
    **dict.fromkeys(("rowwise", "rowwise_split_input", "rowwise_rep"), 1),
}
_GATHERS, _SPLITS = ("colwise_gather_output", "colwise_rep"), ("rowwise_split_input", "rowwise_rep")


def _styles(model: Any, plan: Mapping[str, str]) -> dict[Any, str]:
    found = {layer: plan.get(re.sub(r"\.\d+(?=\.|$)", ".*", name)) for name, layer in model.named_modules()}
    return {layer: style for layer, style in found.items() if style and not style.startswith("replicate")}


def can_divide(model: Any, plan: Mapping[str, str], ranks: int) -> bool:
    styles, config = _styles(model, plan), model.config.get_text_config()
    heads = getattr(config, "num_key_value_heads", None) or getattr(config, "num_attention_heads", 1)
    is_known = all(style in _DIVIDED or style.startswith("replicate") for style in plan.values())
    is_plain = all(isinstance(layer, torch.nn.Linear | torch.nn.Embedding) for layer in styles)
    return bool(styles) and is_known and is_plain and heads % ranks == 0


def divide(tracer: Tracer, model: Any, plan: Mapping[str, str], ranks: int) -> None:
    done: set[int] = set()  # A tied weight is divided once.
    for layer, style in _styles(model, plan).items():
        dim, whole = _DIVIDED[style], getattr(layer, "out_features", 0)
        for parameter in layer.parameters(recurse=False):
            if id(parameter) not in done and dim < parameter.dim():
                done.add(id(parameter))
                parameter.data = tracer.blank(tuple(parameter.chunk(ranks, dim)[0].shape), parameter.dtype)
        if style in _GATHERS:
            layer.register_forward_hook(lambda _, __, output, size=whole: _Gathered.apply(output, size))
        elif style in _SPLITS:
            layer.register_forward_pre_hook(lambda _, given: given[0].chunk(ranks, -1)[0].contiguous())
        elif isinstance(layer, torch.nn.Linear):  # PEFT sizes its adapters by these.
            layer.out_features, layer.in_features = layer.weight.shape
        elif layer.padding_idx is not None:
            layer.padding_idx = None  # It may lie in another rank's rows.


class _Gathered(torch.autograd.Function):  # type: ignore[misc]
    """The ranks' shares arrive one after another, and are then joined along the last dimension."""

    @staticmethod
    def forward(context: Any, share: Any, size: int) -> Any:
        context.size = share.shape[-1]
        arrived = torch.stack([share] * -(-size // context.size))
        return arrived.new_empty((*share.shape[:-1], size)).copy_(share[..., :1])

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        return gradient[..., : context.size].contiguous(), None
