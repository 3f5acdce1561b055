"""Shrinks a model's config: same class and vocabulary, with a couple of narrow layers."""

from collections.abc import Iterator
from typing import Any

from transformers import PretrainedConfig

_DEPTHS = (
    *("num_hidden_layers", "n_layer", "n_layers", "num_layers", "depth"),
    *("num_decoder_layers", "encoder_layers", "decoder_layers"),
)
_HIDDEN = ("hidden_size", "n_embd", "d_model", "dim", "word_embed_proj_dim", "cross_attention_hidden_size")
_HEADS = ("num_attention_heads", "n_head", "n_heads", "num_heads", "encoder_attention_heads", "decoder_attention_heads")
_FEED_FORWARD = ("intermediate_size", "n_inner", "d_ff", "hidden_dim", "ffn_dim", "encoder_ffn_dim", "decoder_ffn_dim")
_EXPERT_FEED_FORWARD = ("moe_intermediate_size", "shared_expert_intermediate_size", "intermediate_size_mlp")
_NARROW = {
    **dict.fromkeys((*_HIDDEN, "pooler_hidden_size", "output_hidden_size"), 32),
    **dict.fromkeys((*_HEADS, "num_key_value_heads", "num_kv_heads"), 2),
    **dict.fromkeys(("head_dim", "d_kv"), 16),
    "rotary_dim": 8,
}
_LAYERS = 2
_AS_GIVEN = "_diagnose_as_given"  # Kept in the config, so that it goes with every copy.


def _parts(config: Any) -> Iterator[Any]:
    yield config
    for value in vars(config).values():
        if isinstance(value, PretrainedConfig):
            yield from _parts(value)


def _size(config: Any, names: tuple[str, ...]) -> int:
    return next((value for name in names if type(value := vars(config).get(name)) is int), 0)


def estimated_parameters(config: Any) -> int:
    total = 0
    for part in _parts(config):
        hidden, experts = _size(part, _HIDDEN), _size(part, ("num_local_experts", "num_experts", "n_routed_experts"))
        layers = _size(part, _DEPTHS) * (2 if getattr(part, "is_encoder_decoder", False) else 1)
        total += hidden * (_size(part, ("vocab_size",)) + layers * hidden * (4 + 8 * max(experts, 1)))
    return total


def shrink(config: Any) -> bool:
    """Change the config in place. Returns False for a model that is small already."""
    parts = list(_parts(config))
    if all(_size(part, _HIDDEN) <= 128 and _size(part, _DEPTHS) <= 4 for part in parts):
        return False
    before = [dict(vars(part)) for part in parts]
    # These tie the width of a head to other fields, so such models only lose depth and feed-forward width.
    keep_width = any("mrope" in str(vars(part)) or "qk_rope_head_dim" in vars(part) for part in parts)
    limits = dict.fromkeys(_FEED_FORWARD + _EXPERT_FEED_FORWARD, 64) | ({} if keep_width else _NARROW)
    for part in parts:
        _cut_depth(vars(part), _size(part, _DEPTHS))
        for name, limit in limits.items():
            if type(vars(part).get(name)) is int:
                vars(part)[name] = min(vars(part)[name], limit)
    changed = before != [vars(part) for part in parts]
    for part, was in zip(parts, before, strict=True):
        vars(part)[_AS_GIVEN] = {k: v for k, v in was.items() if vars(part)[k] is not v} | was.get(_AS_GIVEN, {})
    return changed


def is_shrunk(config: Any) -> bool:
    return any(vars(part).get(_AS_GIVEN) for part in _parts(config))


def restore(config: Any) -> None:
    """Undo the shrinking, in place."""
    for part in _parts(config):
        vars(part).update(vars(part).pop(_AS_GIVEN, {}))


def _cut_depth(fields: dict[str, Any], depth: int) -> None:
    kinds = list(dict.fromkeys(fields.get("layer_types") or []))
    layers = max(_LAYERS, len(kinds))
    if depth <= layers:
        return
    for name, value in fields.items():
        if name in _DEPTHS and type(value) is int:
            fields[name] = min(value, layers)
        elif isinstance(value, list) and len(value) == depth and "layer" in name:
            fields[name] = (list(dict.fromkeys(value)) * layers if name.endswith("types") else value)[:layers]
