"""Turns counted operations into the records of a stretch."""

from collections import defaultdict
from collections.abc import Set

import torch

from diagnose.memory.device.growth import growth_of
from diagnose.memory.device.shape import CONSTANT, Shape
from diagnose.memory.timing.work import Kernel
from diagnose.rehearsal.core.tensors import cost_of
from diagnose.rehearsal.standins.workload import Launch, allows_tf32

_GROUPS = 8
_HALF = {torch.float16: "float16", torch.bfloat16: "bfloat16"}


def _number_type(launch: Launch, asks_for_tf32: bool) -> str:
    if launch.dtype != torch.float32:
        return _HALF.get(launch.dtype, "float32")
    is_convolution = launch.kind == "convolution"
    is_allowed = (is_convolution or launch.kind == "product") and (asks_for_tf32 or allows_tf32(is_convolution))
    return "tf32" if is_allowed else "float32"


def kernels_of(
    launches: list[tuple[Launch, float]], batch: Shape, weight_shapes: Set[tuple[int, ...]], asks_for_tf32: bool
) -> list[Kernel]:
    merged: dict[Kernel, float] = defaultdict(float)
    for launch, times in launches:
        sized = [(growth_of(launch.name, shape, batch, weight_shapes), size) for shape, size in launch.tensors]
        growth = Shape(*map(max, zip(CONSTANT, *(each for each, _ in sized), strict=True))) if sized else CONSTANT
        moved, fixed = (sum(size for each, size in sized if (each != CONSTANT) == grows) for grows in (True, False))
        number_type = _number_type(launch, asks_for_tf32)
        merged[Kernel(launch.kind, number_type, launch.arithmetic, moved, fixed, growth, launch.launches)] += times
    return [kernel._replace(times=times) for kernel, times in merged.items()]


def typical_shapes(shapes: list[Shape]) -> list[Shape]:
    """The averages of equal groups of batches, from the smallest to the largest."""
    ordered, count = sorted(shapes, key=cost_of), min(len(shapes), _GROUPS)
    groups = (ordered[len(ordered) * number // count : len(ordered) * (number + 1) // count] for number in range(count))
    return [Shape(*(round(sum(sizes) / len(group)) for sizes in zip(*group, strict=True))) for group in groups]
