"""The attention of flash-attn and xFormers, computed by torch's own. All take (batch, tokens, heads, width)."""

import itertools
from typing import Any

import torch
import torch.nn.functional as F

from diagnose.rehearsal.adapters.gpu_packages.parts import Part
from diagnose.rehearsal.core import Judge
from diagnose.rehearsal.standins.device.tracer import Tracer

_OLDEST_FOR_FLASH = (8, 0)


class LowerTriangularMask:
    """xFormers' way to ask for causal attention."""


def _attend(query: Any, key: Any, value: Any, dropout: float, scale: Any, causal: bool, mask: Any = None) -> Any:
    query, key, value = (each.transpose(1, 2) for each in (query, key, value))
    if (groups := query.shape[1] // key.shape[1]) > 1:
        key, value = key.repeat_interleave(groups, 1), value.repeat_interleave(groups, 1)
    output = F.scaled_dot_product_attention(query, key, value, mask, dropout, causal, scale=scale)
    return output.transpose(1, 2).contiguous()


class Attention:
    def __init__(self, judge: Judge, device: Tracer | None) -> None:
        self._judge, self._device = judge, device

    def _use(self, package: str, oldest: tuple[int, int] = (0, 0)) -> None:
        target = self._judge.target
        if target and target.kind != "ipu" and (target.kind != "cuda" or target.capability < oldest):
            self._judge.refuse("device", package, RuntimeError(f"{package} has no kernel for {target.name}"))
        if self._device:
            self._device.assume(f"{package} needs what torch's own attention does")

    def _flash(
        self, q: Any, k: Any, v: Any, dropout_p: float = 0.0, softmax_scale: Any = None, causal: bool = False,
        *_: Any, **options: Any,
    ) -> Any:  # fmt: skip
        """Windows, caps and slopes change only the values."""
        if options.get("return_attn_probs"):
            Part("flash_attn_func(return_attn_probs=True)")()
        self._use("flash_attn", _OLDEST_FOR_FLASH)
        return _attend(q, k, v, dropout_p, softmax_scale, causal)

    def _flash_joined(
        self, q: Any, k: Any, v: Any, cu_seqlens_q: Any, cu_seqlens_k: Any, max_seqlen_q: int, max_seqlen_k: int,
        *args: Any, **kwargs: Any,
    ) -> Any:  # fmt: skip
        """The rows lie end to end, and the two tensors of offsets divide them."""
        spans = (itertools.starmap(slice, itertools.pairwise(each.tolist())) for each in (cu_seqlens_q, cu_seqlens_k))
        rows = zip(*spans, strict=True)
        return torch.cat([self._flash(q[None, a], k[None, b], v[None, b], *args, **kwargs)[0] for a, b in rows])

    def flash_attn(self) -> Part:
        functions = {
            "flash_attn_func": self._flash,
            "flash_attn_qkvpacked_func": lambda qkv, *args, **kwargs: self._flash(*qkv.unbind(2), *args, **kwargs),
            "flash_attn_kvpacked_func": lambda q, kv, *args, **kwargs: self._flash(q, *kv.unbind(2), *args, **kwargs),
            "flash_attn_varlen_func": self._flash_joined,
        }
        interface = Part("flash_attn.flash_attn_interface", **functions)
        return Part("flash_attn", flash_attn_interface=interface, **functions)

    def xformers(self) -> Part:
        def attend(
            query: Any, key: Any, value: Any, attn_bias: Any = None, p: float = 0.0, scale: Any = None, **_: Any
        ) -> Any:
            if query.dim() == 3:  # It has one head.
                bias = attn_bias[:, None] if torch.is_tensor(attn_bias) else attn_bias
                return attend(query[:, :, None], key[:, :, None], value[:, :, None], bias, p, scale)[:, :, 0]
            if query.dim() != 4:
                Part("memory_efficient_attention(groups of heads)")()
            self._use("xformers")
            causal = isinstance(attn_bias, LowerTriangularMask)
            return _attend(query, key, value, p, scale, causal, None if causal else attn_bias)

        known = {"memory_efficient_attention": attend, "LowerTriangularMask": LowerTriangularMask}
        return Part("xformers", ops=Part("xformers.ops", **known))
