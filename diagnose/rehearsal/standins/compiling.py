"""`torch.compile` checks its options and wraps the model as usual, and the model then runs uncompiled."""

import inspect
from typing import Any

import torch

from diagnose.memory.device.target import Target

_OLDEST_FOR_TRITON = (7, 0)


def check_options(target: Target | None, **options: Any) -> None:
    """Raises what compiling with these options would."""
    inspect.unwrap(torch.compile)(lambda: None, **options)
    uses_triton = options.get("backend", "inductor") == "inductor" and not options.get("disable")
    if uses_triton and target and target.kind == "cuda" and target.capability < _OLDEST_FOR_TRITON:
        raise RuntimeError(f"{target.name} is too old for Triton, which needs compute capability 7")


class _Unchanged(torch._dynamo.eval_frame.DisableContext):  # type: ignore[misc]
    def __call__(self, function: Any) -> Any:
        return function


def wrapped(model: Any) -> Any:
    return torch._dynamo.OptimizedModule(model, _Unchanged())
