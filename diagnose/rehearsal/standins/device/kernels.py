"""Allocates as the target's kernels do, where those differ from the CPU's: attention, softmax and dropout."""

import math
import os
from collections.abc import Callable
from typing import Any, Literal

import torch

from diagnose.memory.device.cuda import round_up
from diagnose.memory.device.target import Target
from diagnose.rehearsal.core.cards import decided
from diagnose.rehearsal.core.tensors import HALF
from diagnose.rehearsal.standins.device.tracer import Tracer

aten = torch.ops.aten

Kernel = Literal["cudnn", "flash", "efficient", "math"]
_EFFICIENT_GROUPS_SINCE = (2, 14)


def choose_kernel(target: Target, query: Any, key: Any, value: Any, mask: Any) -> Kernel:
    """After ATen/native/transformers/cuda/sdp_utils.cpp."""
    if target.kind != "cuda" or query.dim() != 4:
        return "math"
    is_ampere, width = target.capability >= (8, 0), query.shape[-1]
    is_half = query.dtype in HALF and is_ampere
    prefers_cudnn = target.capability[0] in (9, 10) and os.environ.get("TORCH_CUDNN_SDPA_DEPRIORITIZED") != "1"
    if is_half and prefers_cudnn and width % 8 == 0 and width <= 256 and not (mask is not None and mask.requires_grad):
        return "cudnn"
    if is_half and mask is None and width == value.shape[-1] <= 256:
        return "flash"
    same_heads = query.shape[1] == key.shape[1] or target.torch_version >= _EFFICIENT_GROUPS_SINCE
    has_type = is_ampere or query.dtype != torch.bfloat16
    return "efficient" if same_heads and has_type and width % (16 // query.itemsize) == 0 else "math"


class _Fused(torch.autograd.Function):  # type: ignore[misc]
    """Keeps its inputs, its output and one number for each query, but never the scores."""

    @staticmethod
    def forward(context: Any, query: Any, key: Any, value: Any, mask: Any, tracer: Tracer, kernel: Kernel) -> Any:
        rows, heads, length, _ = query.shape
        output = tracer.blank((rows, length, heads, value.shape[-1]), query.dtype)
        totals = tracer.blank((rows, heads, length if any(context.needs_input_grad) else 0), torch.float32)
        context.save_for_backward(query, key, value, mask, output, totals)
        context.tracer, context.kernel = tracer, kernel
        return output

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        blank, kernel = context.tracer.blank, context.kernel
        query, key, value, mask, *_ = context.saved_tensors
        rows, heads, length, width = query.shape

        def like(tensor: Any) -> Any:
            return blank(tensor.transpose(1, 2).shape, tensor.dtype).transpose(1, 2)

        gradients = [like(query), like(key), like(value)]
        gradients.append(blank(mask.shape, mask.dtype) if context.needs_input_grad[3] else None)
        scratch = [blank((rows, round_up(length, 128), heads, round_up(width, 32)), torch.float32)]
        if kernel != "efficient" and heads != key.shape[1]:  # Gradients are made for each head, then summed.
            scratch += [blank((rows, key.shape[2], heads, width), key.dtype) for _ in range(2)]
        scratch.clear()
        return *gradients, None, None


def _attention(tracer: Tracer) -> Callable[..., Any]:
    def attend(
        query: Any,
        key: Any,
        value: Any,
        attn_mask: Any = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        **options: Any,
    ) -> Any:
        kernel, mask = decided(tracer.target, lambda card: choose_kernel(card, query, key, value, attn_mask)), attn_mask
        if mask is not None and mask.dtype == torch.bool:
            mask = torch.where(mask, 0.0, torch.scalar_tensor(-math.inf, dtype=query.dtype))
        if kernel == "math":
            needs_gradient = any(each.requires_grad for each in (query, key, value)) and torch.is_grad_enabled()
            if tracer.target.kind != "mps" or needs_gradient or dropout_p or query.dim() != 4:
                return aten._scaled_dot_product_attention_math(
                    query, key, value, mask, dropout_p, is_causal, **options
                )[0]
            scores = tracer.blank((*query.shape[:3], key.shape[2]), query.dtype)  # MPS's own kernel, for inference.
            return tracer.blank((*scores.shape[:3], value.shape[-1]), query.dtype)
        if kernel == "efficient" and mask is not None:
            if spare := -mask.shape[-1] % 8:
                mask = torch.nn.functional.pad(mask, (0, spare))[..., :-spare]
            mask = mask.expand(*query.shape[:3], key.shape[2])
        output = _Fused.apply(query, key, value, mask, tracer, kernel)
        return tracer.workload.attention(output, query, key, kernel, is_causal).transpose(1, 2)

    return attend


def unpadded_attention(tracer: Tracer) -> Callable[..., Any]:
    """An attention implementation for transformers, in the place of the `flash_attn` package's."""

    def attend(module: Any, query: Any, key: Any, value: Any, *_: Any, **__: Any) -> tuple[Any, None]:
        if tracer.has_flash_attention and query.dtype == torch.float32 and not torch.is_autocast_enabled("cpu"):
            layer = next((each for each in module.modules() if isinstance(each, torch.nn.Linear)), None)
            if layer and layer.weight.dtype == torch.float32:  # transformers casts the query to that type.
                tracer.refuse_type("flash", RuntimeError("flash attention takes float16 or bfloat16, and gets float32"))
                return _Fused.apply(query, key, value, None, tracer, "flash"), None
        parts = (each.bfloat16() if each.dtype == torch.float32 else each for each in (query, key, value))
        output = _Fused.apply(*parts, None, tracer, "flash")
        return tracer.workload.attention(output, query, key, "flash", getattr(module, "is_causal", False)), None

    return attend


def _fused_dropout(inputs: Any, p: float, train: bool) -> Any:
    """CUDA keeps a mask of one byte for each element. Other devices keep one as wide as the input."""
    return torch.native_dropout(inputs, p, True)[0] if train and p > 0 else inputs


def _softmax(tracer: Tracer, kernel: Any) -> Callable[..., Any]:
    """CUDA reads float16 and writes float32 in one kernel. For any other types, it first makes a converted copy."""

    def softmax(scores: Any, dim: int, dtype: Any = None) -> Any:
        if (scores.dtype, dtype) == (torch.float16, torch.float32) and tracer.holds(scores):
            return kernel(scores, dim, True)
        return kernel(scores.to(dtype or scores.dtype), dim, False)

    return softmax


def register(tracer: Tracer) -> None:
    tracer.kernels.impl("scaled_dot_product_attention", _attention(tracer), "AutogradCPU")
    if tracer.target.kind == "cuda":
        tracer.kernels.impl("dropout", _fused_dropout, "AutogradCPU")
        tracer.kernels.impl("softmax.int", _softmax(tracer, aten._softmax), "AutogradCPU")
        tracer.kernels.impl("log_softmax.int", _softmax(tracer, aten._log_softmax), "AutogradCPU")
