"""`torch.compile` checks its options and wraps the model as usual, and the model then runs uncompiled."""

import inspect
from typing import Any

import torch

from diagnose.memory.device.target import Target
from diagnose.rehearsal.stage import Stage
from diagnose.rehearsal.target import objections

_OLDEST_FOR_TRITON = (7, 0)


def judge(target: Target | None, **options: Any) -> None:
    """Raises what compiling with these options would."""
    inspect.unwrap(torch.compile)(lambda: None, **options)
    uses_triton = options.get("backend", "inductor") == "inductor" and not options.get("disable")
    if uses_triton and target and target.kind == "cuda" and target.capability < _OLDEST_FOR_TRITON:
        raise RuntimeError(f"{target.name} is too old for Triton, which needs compute capability 7")


def install(stage: Stage) -> None:
    @stage.patches.wrap(torch, "compile")
    def uncompiled(_: Any, model: Any = None, **options: Any) -> Any:
        if model is None:
            return lambda later: torch.compile(later, **options)
        if not stage.called_by_user():
            return model
        try:
            judge(stage.request.target, **options)
        except RuntimeError as error:
            objections.refuse(stage, "compile", "torch.compile", error)
        if not isinstance(model, torch.nn.Module) or options.get("disable"):
            return model
        return torch._dynamo.OptimizedModule(model, _Unchanged())


class _Unchanged(torch._dynamo.eval_frame.DisableContext):  # type: ignore[misc]
    def __call__(self, function: Any) -> Any:
        return function
