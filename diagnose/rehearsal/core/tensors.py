"""Reads batches and outputs: their tensors, their shape, and the operation that made one."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from diagnose.memory.device.shape import Shape
from diagnose.rehearsal.core.judge import ACCELERATORS

HALF = {torch.float16, torch.bfloat16}
_TARGETS = ("labels", "decoder_input_ids")
_RESHAPES = ("View", "Reshape", "UnsafeView", "Transpose", "Permute", "Squeeze", "Slice", "Clone", "ToCopy")


def tensors_in(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """The tensors in a batch or an output, by key or position."""
    if isinstance(value, torch.Tensor):
        yield path, value
    elif isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from tensors_in(item, f"{path}.{key}" if path else str(key))


def shape_of(batch: Any, rows: int | None = None) -> Shape:
    fields = {name: tensor for name, tensor in tensors_in(batch) if tensor.dim()}
    if not fields:
        return Shape(rows or 0)
    rows = rows or len(fields.get("input_ids", next(iter(fields.values()))))
    grids = {name: each for name, each in fields.items() if each.dim() == 2}
    inputs = [
        each
        for name, each in grids.items()
        if name not in _TARGETS and (name == "input_values" or not each.is_floating_point())
    ]
    main = grids.get("input_ids", max(inputs, key=lambda each: each.shape[1], default=None))
    target = next((grids[name] for name in _TARGETS if name in grids and not grids[name].is_floating_point()), None)
    is_separate = target is not None and (main is None or target.shape != main.shape)
    return Shape(rows, _length(main, rows), _length(target, rows) if is_separate else 0)


def _length(grid: Any, rows: int) -> int:
    """A collator may put the sequence first, or join all rows into one."""
    if grid is None:
        return 0
    if len(grid) != rows == grid.shape[1]:
        return len(grid)
    return int(grid.shape[1] if len(grid) >= rows else -(-grid.numel() // rows))


def cost_of(shape: Shape) -> int:
    """Ranks batches. A target token also brings logits, so it counts for more."""
    return shape.rows * (1 + shape.length + 3 * shape.target)


def producer_of(node: Any) -> str:
    while node is not None and node.name().startswith(_RESHAPES):
        node = node.next_functions[0][0]
    return str(node.name()) if node else ""


def names_accelerator(device: Any) -> bool:
    return type(device) is int or (isinstance(device, str | torch.device) and str(device).startswith(ACCELERATORS))


def dtype_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")
