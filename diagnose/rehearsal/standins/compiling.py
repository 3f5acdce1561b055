"""`torch.compile` checks its options and wraps the model as usual, and the model then runs uncompiled.

A trace imitates the fusions that decide the memory of a causal language model.
"""

import inspect
from typing import Any

import torch

from diagnose.memory.device.target import OLDEST_FOR_TRITON, Target
from diagnose.rehearsal.core.models import library_model
from diagnose.rehearsal.standins.device import fused
from diagnose.rehearsal.standins.device.tracer import Tracer

_WITHOUT_CUDA_GRAPHS = (None, "default", "max-autotune-no-cudagraphs")  # Those graphs have memory pools of their own.


def check_options(target: Target | None, **options: Any) -> None:
    """Raises what compiling with these options would."""
    inspect.unwrap(torch.compile)(lambda: None, **options)
    uses_triton = options.get("backend", "inductor") == "inductor" and not options.get("disable")
    if uses_triton and target and target.kind == "cuda" and target.capability < OLDEST_FOR_TRITON:
        raise RuntimeError(f"{target.name} is too old for Triton, which needs compute capability 7")


def fuse(tracer: Tracer, module: Any, backend: Any = "inductor", mode: str | None = None, **_: Any) -> bool:
    """Returns whether the model is one whose fusions are known. Passes without gradients stay as they are."""
    model: Any = library_model(module) if isinstance(module, torch.nn.Module) else None
    usual_loss: Any = getattr(model, "loss_function", None) if type(model).__name__.endswith("ForCausalLM") else None
    norms = [each for each in model.modules() if fused.is_rms_norm(each)] if usual_loss else []
    if not norms or backend != "inductor" or mode not in _WITHOUT_CUDA_GRAPHS or tracer.target.kind == "mps":
        return False

    def loss(logits: Any, *args: Any, **kwargs: Any) -> Any:
        return fused.loss(logits, in_place=False) if torch.is_grad_enabled() else usual_loss(logits, *args, **kwargs)

    model.loss_function = loss
    fused.fuse_norms(norms, in_place=False, applies=torch.is_grad_enabled)
    fused.fuse_gates(model, applies=torch.is_grad_enabled)
    tracer.assume("`torch.compile` fuses the norms, the gates and the loss, and changes no other memory")
    return True


class _Unchanged(torch._dynamo.eval_frame.DisableContext):  # type: ignore[misc]
    def __call__(self, function: Any) -> Any:
        return function


def wrapped(model: Any) -> Any:
    return torch._dynamo.OptimizedModule(model, _Unchanged())
