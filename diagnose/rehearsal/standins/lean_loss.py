"""Cross entropy over a large vocabulary in less memory and time. A twin is small, but its logits are not."""

from typing import Any

import numpy as np
import torch

from diagnose.records.evidence import IGNORE_INDEX

_LARGE = 20_000_000
_CHUNK_ROWS = 16


class _SummedLoss(torch.autograd.Function):  # type: ignore[misc]
    """Works out the gradient at once, for the supervised rows alone, and so keeps nothing else."""

    @staticmethod
    def forward(context: Any, logits: Any, target: Any, supervised: Any) -> Any:
        # Unlike torch's zeros, numpy's take no memory until they are written to.
        total, gradient = logits.new_zeros(()), torch.from_numpy(np.zeros(logits.shape, np.float32))
        context.chunks = supervised.nonzero().flatten().split(_CHUNK_ROWS)
        for rows in context.chunks:
            scores, right = logits[rows].log_softmax(-1), (torch.arange(len(rows)), target[rows])
            total -= scores[right].sum()
            scores.exp_()[right] -= 1
            gradient[rows] = scores
        context.save_for_backward(gradient)
        return total

    @staticmethod
    def backward(context: Any, factor: Any) -> Any:
        # In place, past autograd's version check. A second backward pass gets the right tensors, if not their values.
        gradient = context.saved_tensors[0].data
        for rows in context.chunks:
            gradient[rows] *= factor
        return gradient, None, None


def cross_entropy(original: Any, logits: Any, target: Any, *args: Any, **options: Any) -> Any:
    """Whatever is unusual or wrong goes to the original, so that its errors stay the real ones."""
    is_plain = not args and not any(options.get(name) is not None for name in ("weight", "size_average", "reduce"))
    is_plain = is_plain and not options.get("label_smoothing") and options.get("reduction", "mean") != "none"
    is_large = isinstance(logits, torch.Tensor) and logits.dim() == 2 and logits.numel() > _LARGE
    is_large = is_large and logits.dtype == torch.float32
    if (
        is_plain
        and is_large
        and logits.requires_grad
        and target.dtype == torch.long
        and target.shape == logits.shape[:1]
    ):
        supervised = target != options.get("ignore_index", IGNORE_INDEX)
        if supervised.any() and 0 <= target[supervised].min() <= target.max() < logits.shape[1]:
            total = _SummedLoss.apply(logits, target, supervised)
            return total / supervised.sum() if options.get("reduction", "mean") == "mean" else total
    return original(logits, target, *args, **options)
