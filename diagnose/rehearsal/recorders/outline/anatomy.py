"""Reads a built model's blocks, tables and heads."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
import transformers

from diagnose.memory.ipu.records import Anatomy, Stack, Tensors
from diagnose.rehearsal.core import Unavailable
from diagnose.rehearsal.core.models import block_lists
from diagnose.rehearsal.core.origins import SAVED_TIE

_COMES_FIRST = re.compile("embed|wpe|conv|feature_|pre_?norm")


def core_of(model: Any) -> Any:
    """The transformers model inside adapters and wrappers."""
    cores = (each for each in model.modules() if isinstance(each, transformers.PreTrainedModel))
    if (core := next(cores, None)) is None:
        raise Unavailable(f"{type(model).__name__} is no transformers model, so its blocks are not known")
    return core


def _tensors(parameters: Iterable[Any]) -> Tensors:
    sizes = [(each.numel(), each.requires_grad) for each in parameters]
    trainable = [size for size, learns in sizes if learns]
    return Tensors(sum(size for size, _ in sizes), sum(trainable), max(trainable, default=0))


def _embedding(model: Any, side: str) -> Any:
    try:
        module = getattr(model, f"get_{side}_embeddings")()
    except NotImplementedError:
        return None
    module = getattr(module, "base_layer", module)
    return module.weight if isinstance(module, torch.nn.Embedding | torch.nn.Linear) else None


def _stack(config: Any, blocks: Any, is_decoder: bool, others: dict[str, list[Any]], name: str) -> Stack:
    matrices = [each.shape for each in blocks[0].parameters() if each.dim() > 1]
    own_heads = getattr(config, "decoder_attention_heads", None) if is_decoder else None
    heads = own_heads or getattr(config, "num_attention_heads", 0)
    return Stack(
        [_tensors(block.parameters()) for block in blocks],
        width=config.hidden_size,
        feed_forward=max(max(shape[-2:]) for shape in matrices),
        heads=heads,
        before=_tensors(others[f"before {name}"]),
        after=_tensors(others[f"after {name}"]),
        is_decoder=is_decoder,
    )


def _part_of(name: str, lists: Iterable[str]) -> str:
    parents = {each.rpartition(".")[0]: each for each in lists}
    owner = next((each for parent, each in parents.items() if name.startswith(f"{parent}.")), None)
    if _COMES_FIRST.search(name):
        return f"before {owner or next(iter(lists))}"
    return f"after {owner}" if owner else "rest"


def anatomy_of(model: Any) -> Anatomy:
    core, lists = core_of(model), block_lists(model)
    config, table, head = core.config, _embedding(core, "input"), _embedding(core, "output")
    decoders = [name for name in lists if config.is_encoder_decoder and "decoder" in name.split(".")]
    is_plain = all(isinstance(getattr(config, name, 0), int) for name in ("hidden_size", "num_attention_heads"))
    if not (is_plain and hasattr(config, "hidden_size") and len(lists) - len(decoders) == 1 and len(decoders) < 2):
        raise Unavailable(f"{type(core).__name__} is not one stack of like blocks, or an encoder and a decoder")
    in_blocks = {id(each) for blocks in lists.values() for each in blocks.parameters()}
    others: dict[str, list[Any]] = defaultdict(list)
    for name, parameter in model.named_parameters():
        # An encoder-decoder's stacks share one table on IPUs.
        is_table = table is not None and name.endswith("embed_tokens.weight") and parameter.shape == table.shape
        if not (id(parameter) in in_blocks or is_table or parameter is table or parameter is head):
            others[_part_of(name, lists)].append(parameter)
    names = sorted(lists, key=decoders.__contains__)
    return Anatomy(
        type(core).__name__,
        config.model_type,
        [_stack(config, lists[name], name in decoders, others, name) for name in names],
        vocabulary=max((len(each) for each in (table, head) if each is not None), default=0),
        table=None if table is None else _tensors([table]),
        head=None if head is None else _tensors([head]),
        tied=head is not None and head is table and getattr(config, SAVED_TIE, True),
        rest=_tensors(others["rest"]),
    )
