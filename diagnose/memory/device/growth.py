"""Reads from a tensor's shape how it would grow with the batch.

This serves only to extrapolate to batches that were not traced. A dimension of the model's that happens to equal
the batch's length can mislead it, so every fix that it suggests is traced again.
"""

from collections.abc import Set

from diagnose.memory.device.shape import CONSTANT, Shape

_MADE_FROM_WEIGHTS = ("_to_copy", "blank", "clone")


def _is_near(size: int, length: int) -> bool:
    """Losses drop a position, and attention kernels pad to a multiple of 8."""
    return length > 1 and (abs(size - length) <= 1 or size == -(-length // 8) * 8)


def growth_of(operation: str, shape: tuple[int, ...], batch: Shape, weight_shapes: Set[tuple[int, ...]]) -> Shape:
    if not shape or not batch.rows:
        return CONSTANT
    rows, lengths = batch.rows, (batch.length, batch.target)
    if len(shape) > 1 and shape[:2] == (batch.length, rows) and shape not in weight_shapes:  # The sequence is first.
        shape = (rows, batch.length, *shape[2:])
    first, powers = shape[0], [0, 0]
    token_axes = [axis for axis in (0, 1) if first % rows == 0 and _is_near(first // rows, lengths[axis])]
    if shape in weight_shapes and (not token_axes or operation in _MADE_FROM_WEIGHTS):
        return CONSTANT
    if token_axes:
        return Shape(1, *(int(axis == token_axes[0]) for axis in (0, 1)))
    is_attention = len(shape) == 4 or (len(shape) == 3 and first != rows)
    places = range(2 if len(shape) == 4 else 1, len(shape) if is_attention or len(shape) == 2 else len(shape) - 1)
    for place in places:
        axis = next((axis for axis in (0, 1) if _is_near(shape[place], lengths[axis])), None)
        if axis is not None:
            powers[axis] += 1
    # Tokens that a mask or a router picked, or a length that the model changed.
    by_tokens = not any(powers) and (len(shape) > 2 or (len(shape) == 2 and first != rows))
    if by_tokens:
        powers[0] = int(batch.length > 0)
    return Shape(int(first % rows == 0 or (by_tokens and len(shape) == 2)), *powers)
