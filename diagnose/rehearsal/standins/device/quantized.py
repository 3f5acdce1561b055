"""Linear layers with 4- or 8-bit weights, which allocate what bitsandbytes does."""

import functools
from dataclasses import dataclass
from typing import Any

import torch

from diagnose.rehearsal.standins.device.tracer import Tracer

_BLOCK, _OUTER_BLOCK = 64, 256


@dataclass(frozen=True)
class Format:
    bits: int
    nested: bool = False  # The scales are quantized too.
    compute_dtype: Any = None


class _Product(torch.autograd.Function):  # type: ignore[misc]
    """The weight is unpacked for each product, and not kept."""

    @staticmethod
    def forward(context: Any, inputs: Any, tracer: Tracer, shape: tuple[int, int], bits: int) -> Any:
        context.layer = tracer, shape, inputs.dtype
        tracer.workload.quantized_product(inputs, shape)
        rows = inputs.shape[:-1]
        if bits == 8:
            context.inputs = inputs.detach()
            scratch = [tracer.blank(inputs.shape, torch.int8), tracer.blank((*rows, shape[0]), torch.int32)]
        else:
            scratch = [tracer.blank(shape, inputs.dtype)]
        result = tracer.blank((*rows, shape[0]), inputs.dtype)
        scratch.clear()
        return result

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        tracer, shape, dtype = context.layer
        tracer.workload.unpacking(shape, dtype)
        return gradient.to(dtype) @ tracer.blank(shape, dtype), None, None, None


def _forward(tracer: Tracer, shape: tuple[int, int], form: Format, inputs: Any) -> Any:
    result = _Product.apply(inputs.to(form.compute_dtype or inputs.dtype), tracer, shape, form.bits)
    return result.to(inputs.dtype)


def quantize(tracer: Tracer, layer: Any, form: Format) -> None:
    """The packed weight keeps its shape, which PEFT reads, over storage of the packed size."""
    weight = layer.weight
    shape = tuple(weight.shape if isinstance(layer, torch.nn.Linear) else weight.shape[::-1])
    packed = tracer.blank((weight.numel() * form.bits // 8,), torch.uint8)
    layer.weight = torch.nn.Parameter(packed.as_strided(weight.shape, (0, 0)), requires_grad=False)
    blocks = shape[0] if form.bits == 8 else weight.numel() // _BLOCK
    sizes = (blocks, 4 * -(-blocks // _OUTER_BLOCK)) if form.nested else (4 * blocks,)
    layer.scales = [tracer.blank((size,), torch.uint8) for size in sizes]
    layer.forward = functools.partial(_forward, tracer, shape, form)
