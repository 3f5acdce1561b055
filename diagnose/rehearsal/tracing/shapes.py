"""The shape of a batch: its rows, and the lengths of its inputs and targets."""

from typing import Any

from diagnose.memory.device.trace import Shape
from diagnose.rehearsal.observers.passes import tensors_in

_TARGETS = ("labels", "decoder_input_ids")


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
    # A collator may join all rows into one.
    length = 0 if main is None else main.shape[1] if len(main) >= rows else -(-main.numel() // rows)
    is_separate = target is not None and (main is None or target.shape != main.shape)
    return Shape(rows, length, target.shape[1] if target is not None and is_separate else 0)


def cost_of(shape: Shape) -> int:
    """Ranks batches. A target token also brings logits, so it counts for more."""
    return shape.rows * (1 + shape.length + 3 * shape.target)
