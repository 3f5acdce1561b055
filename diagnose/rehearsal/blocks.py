"""Finds a model's repeated blocks, and counts its parameters."""

import re
from typing import Any

import torch

from diagnose.records.sharding import Counts

_MIXES_TOKENS = re.compile("Attention|Attn|Mixer")


def block_lists(model: Any) -> dict[str, Any]:
    """The outermost lists of blocks, by name."""
    found: dict[str, Any] = {}
    for name, module in model.named_modules():
        is_new = isinstance(module, torch.nn.ModuleList) and not name.startswith(tuple(f"{each}." for each in found))
        if is_new and any(_MIXES_TOKENS.search(type(each).__name__) for each in module.modules()):
            found[name] = module
    return found


def counts_of(model: Any) -> Counts:
    def count(parameters: Any) -> int:
        return sum(each.numel() for each in parameters)

    blocks = [count(block.parameters()) for each in block_lists(model).values() for block in each]
    total, config = count(model.parameters()), getattr(model, "config", None)
    largest_layer = max(count(each.parameters(recurse=False)) for each in model.modules())
    return Counts(
        total,
        trainable=count(each for each in model.parameters() if each.requires_grad),
        largest_layer=largest_layer,
        largest_unit=max(*blocks or [total], largest_layer),
        element_size=max(model.parameters(), key=lambda each: each.numel()).element_size(),
        width=getattr(getattr(config, "text_config", config), "hidden_size", None) or 0,
    )
