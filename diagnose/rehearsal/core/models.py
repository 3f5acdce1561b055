"""Reads a torch model: its kind, its repeated blocks and the count of its parameters."""

import re
from typing import Any

import torch

from diagnose.records.evidence import Built, Model
from diagnose.records.sharding import Counts
from diagnose.rehearsal.core.origins import adapter_of

SPREADING_MAPS = ("auto", "balanced", "balanced_low_0", "sequential")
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


def parameters_of(optimizer: Any) -> list[Any]:
    return [each for group in optimizer.param_groups for each in group["params"]]


def library_model(module: Any) -> Any:
    """The outermost transformers model inside a module."""
    return next((each for each in module.modules() if hasattr(type(each), "base_model_prefix")), None)


def describe_model(module: Any) -> Model:
    inner = library_model(module)
    model = Model(Built(type(module if inner is None else inner).__name__))
    model.adapter, model.adapter_loaded = adapter_of(module)
    if inner is not None:
        config = inner.config
        model.encoder_decoder = bool(getattr(config, "is_encoder_decoder", False)) and inner.can_generate()
        model.masked_lm = "MaskedLM" in model.built.class_name
        model.causal = inner.can_generate() and not model.encoder_decoder and not model.masked_lm
        model.problem_type = getattr(config, "problem_type", None)
        positions = getattr(config, "max_position_embeddings", None)
        model.max_positions = positions if isinstance(positions, int) and positions > 0 else None
    return model
