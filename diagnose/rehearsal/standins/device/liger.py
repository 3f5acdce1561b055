"""What Liger Kernel 0.8 does to a model of transformers, after its `monkey_patch.py`.

Its rotary embedding is left out, since the usual one keeps no more for the backward pass.
"""

import dataclasses
import types
from collections.abc import Mapping
from typing import Any
from unittest import mock

from diagnose.rehearsal.standins.device import fused
from diagnose.rehearsal.standins.device.tracer import Tracer

_FUSED_LOSS = "fused_linear_cross_entropy"
_USUAL = {_FUSED_LOSS: True, "cross_entropy": False, "rms_norm": True, "swiglu": True}
_OF_GEMMA = {_FUSED_LOSS: True, "cross_entropy": False, "rms_norm": True, "geglu": True}
OPTIONS = (*_USUAL, "geglu", "rope")
_WITH_EXPERTS = ("mixtral", "qwen3_moe", "hunyuan_v1_moe", "deepseek_v2", "deepseek_v3")
# The kernels of each type of model, and whether each is on by default.
_KERNELS: dict[str, dict[str, bool]] = {
    **dict.fromkeys(("llama", "mistral", "ministral", "smollm3", "qwen2", "qwen3", "phi3", "glm4"), _USUAL),
    **dict.fromkeys(("olmo2", "olmo3", "exaone4", "hunyuan_v1_dense", *_WITH_EXPERTS), _USUAL),
    **dict.fromkeys(("gemma", "gemma2", "gemma3_text"), _OF_GEMMA),
    "granite": _USUAL | {_FUSED_LOSS: False, "cross_entropy": True},
    "gpt_oss": {_FUSED_LOSS: True, "cross_entropy": False, "rms_norm": True},
}
# Their norms lie on the residual path, where a gradient cannot be overwritten.
_NORMS_COPY = ("gemma2", "gemma3_text", "olmo2", "olmo3", "glm4", "exaone4")
# Liger has kernels for the types that start so, in towers and mixers that are not followed here.
_OTHER_FAMILIES = (
    *("deepseek_v4", "falcon_h1", "gemma3", "gemma4", "glm4v", "internvl", "llama4", "llava", "mllama"),
    *("muse_glimmer", "nemotron", "paligemma", "pixtral", "qwen2_vl", "qwen2_5_vl", "qwen3_", "smolvlm"),
)


def _is_causal(model: Any) -> bool:
    return type(model).__name__.endswith("ForCausalLM")


def can_fuse_loss(model: Any) -> bool:
    return _is_causal(model) and _KERNELS.get(model.config.model_type, {}).get(_FUSED_LOSS, False)


def _fuse_head_and_loss(model: Any, capability: tuple[int, int]) -> None:
    def head(self: Any, hidden: Any) -> Any:
        return fused.chunked_loss(hidden, self.weight, capability)

    def forward(self: Any, *args: Any, skip_logits: bool | None = None, **kwargs: Any) -> Any:
        has_labels = kwargs.get("labels") is not None
        if not (has_labels and (self.training if skip_logits is None else skip_logits)):
            return type(self).forward(self, *args, **kwargs)
        # The head gives the loss in the place of the logits, so that whatever wraps the head still sees its call.
        with mock.patch.dict(vars(self.lm_head), forward=types.MethodType(head, self.lm_head)):
            output = type(self).forward(self, *args, **kwargs | {"labels": None})
        if isinstance(output, tuple):
            return output[0], None, *output[1:]
        return dataclasses.replace(output, loss=output.logits, logits=None)

    forward.__wrapped__ = type(model).forward  # type: ignore[attr-defined]  # A Trainer reads the signature.
    model.forward = types.MethodType(forward, model)


def apply(tracer: Tracer, model: Any, options: Mapping[str, Any]) -> bool:
    """Returns whether the model now takes `skip_logits`."""
    kind = model.config.model_type
    if model in tracer.models:
        tracer.trace.models[tracer.models[model]].can_fuse_loss = False
    if kind not in _KERNELS:
        if kind.startswith(_OTHER_FAMILIES):
            tracer.cannot_model(f"Liger's kernels for {kind} models")
        else:
            tracer.assume(f"Liger changes nothing, since version 0.8 has no kernels for {kind} models")
        return False
    chosen = {name for name, default in _KERNELS[kind].items() if options.get(name, default)}
    if "rms_norm" in chosen:
        fused.fuse_norms(list(filter(fused.is_rms_norm, model.modules())), in_place=kind not in _NORMS_COPY)
    if chosen & {"swiglu", "geglu"}:
        fused.fuse_gates(model)
        if kind in _WITH_EXPERTS:
            tracer.cannot_model("Liger's kernel for experts")
    if "cross_entropy" in chosen and _is_causal(model):
        model.loss_function = lambda logits, *_, **__: fused.loss(logits.float(), in_place=True)
    if has_fused_loss := _FUSED_LOSS in chosen and _is_causal(model):
        _fuse_head_and_loss(model, tracer.target.capability)
    tracer.assume("Liger's kernels allocate as those of version 0.8 do")
    return has_fused_loss
