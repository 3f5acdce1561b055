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
    storage_dtype: Any = torch.uint8  # FSDP shards only a floating type.
    is_packed_on_disk: bool = False


class Params4bit(torch.nn.Parameter):  # type: ignore[misc]
    """accelerate and PEFT know a packed weight by the name of its class."""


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
    """The packed weight keeps its shape, which PEFT reads, over storage of the packed size.

    The whole weight goes to the device to be packed there. The gaps that this leaves stay for the rest of the run.
    """
    weight = layer.weight
    shape = tuple(weight.shape if isinstance(layer, torch.nn.Linear) else weight.shape[::-1])
    blocks = shape[0] if form.bits == 8 else weight.numel() // _BLOCK
    with tracer.ledger.making("workspace"):
        whole = None if form.is_packed_on_disk else tracer.blank(shape, weight.dtype)
    layer.scales = [tracer.blank((4 * blocks,), torch.uint8)]
    packed = tracer.blank((weight.numel() * form.bits // 8,), torch.uint8)
    if form.nested:
        layer.scales = [tracer.blank((size,), torch.uint8) for size in (blocks, 4 * -(-blocks // _OUTER_BLOCK))]
    del whole
    layer.weight = torch.nn.Parameter(packed.as_strided(weight.shape, (0, 0)), requires_grad=False)
    layer.packing, layer.forward = form, functools.partial(_forward, tracer, shape, form)


def lay_out_for_sharding(model: Any) -> Any:
    """Gives 4-bit weights the shape and type of the real ones, which is what FSDP divides. Returns that type.

    Their scales are no parameters, so each rank keeps all of them.
    """
    dtype = None
    for layer in model.modules():
        form = vars(layer).get("packing")
        if isinstance(form, Format) and form.bits == 4 and not isinstance(layer.weight, Params4bit):
            packed, dtype = layer.weight.data.as_strided((layer.weight.numel() // 2,), (1,)), form.storage_dtype
            layer.weight = Params4bit(packed.view(dtype).view(-1, 1), requires_grad=False)
            layer.scales = [each.to("cuda") for each in layer.scales]
    return dtype
