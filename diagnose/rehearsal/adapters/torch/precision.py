"""Loss scalers, autocast and compilation, which are off or different without their GPU, and are judged all the same."""

import weakref
from contextlib import AbstractContextManager, nullcontext
from types import SimpleNamespace
from typing import Any

import torch

from diagnose.rehearsal.core import Events, Hooks, JobCode, Judge
from diagnose.rehearsal.core.models import parameters_of
from diagnose.rehearsal.events import ScalerCall
from diagnose.rehearsal.standins import compiling
from diagnose.rehearsal.standins.device.tracer import Tracer

# The newest torch whose CUDA kernel for unscaling is known to lack bfloat16: see pull request 194947 of pytorch.
_LAST_WITHOUT_BFLOAT16 = (2, 14)


def _unscale(dtype: Any, allows_float16: bool) -> None:
    """torch's own scaler, on a CPU, with one gradient of this type."""
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        parameter = torch.zeros(1, dtype=dtype)
        parameter.grad = torch.zeros(1, dtype=dtype)
        optimizer = SimpleNamespace(param_groups=[{"params": [parameter]}])
        torch.amp.GradScaler("cpu")._unscale_grads_(optimizer, torch.ones(()), torch.zeros(()), allows_float16)


def _judge(judge: Judge, optimizer: Any, allows_float16: bool) -> None:
    target = judge.target
    gradients = (each.grad for each in parameters_of(optimizer))
    dtypes = {each.dtype for each in gradients if each is not None}
    if torch.float16 in dtypes:
        try:
            _unscale(torch.float16, allows_float16)
        except ValueError as error:
            judge.note("scaler", "float16", error)
    if torch.bfloat16 in dtypes and (target is None or target.kind == "cuda"):
        if target is None or target.torch_version <= _LAST_WITHOUT_BFLOAT16:
            lack = NotImplementedError("the CUDA kernel that unscales gradients is not implemented for bfloat16")
            judge.note("scaler", "bfloat16", lack)
        else:
            judge.cannot_judge("whether this torch can unscale bfloat16 gradients is not known")


def install(hooks: Hooks, code: JobCode, events: Events, judge: Judge, device: Tracer | None) -> None:
    wrap, precision = hooks.wrap, judge.precision
    kind = judge.target.kind if judge.target else "cuda"
    in_force: weakref.WeakSet[Any] = weakref.WeakSet()

    @wrap(torch.amp.GradScaler, "__init__")
    def remember(original: Any, self: Any, device: str = "cuda", *args: Any, **kwargs: Any) -> None:
        enabled = kwargs.pop("enabled", args[4] if len(args) > 4 else True)
        original(self, device, *args[:4], **kwargs, enabled=enabled and device == "cpu")
        if enabled and device == kind != "cpu":
            in_force.add(self)
            precision.scales_loss = True

    def announced(call: ScalerCall, is_the_jobs: bool) -> AbstractContextManager[Any]:
        is_on = call.scaler in in_force or call.scaler.is_enabled()
        return events.during(call) if is_on and is_the_jobs else nullcontext()

    @wrap(torch.amp.GradScaler, "scale", "update")
    def scale_or_update(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        with announced(ScalerCall(self, original.__name__), code.called_by_user()):
            return original(self, *args, **kwargs)

    @wrap(torch.amp.GradScaler, "unscale_")
    def unscale(original: Any, self: Any, optimizer: Any) -> Any:
        if self in in_force:
            _judge(judge, optimizer, allows_float16=False)
        with announced(ScalerCall(self, "unscale_", optimizer), code.called_by_user()):
            return original(self, optimizer)

    @wrap(torch.amp.GradScaler, "step")
    def step(original: Any, self: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        if self in in_force:  # A fused optimizer unscales for itself, and the scaler only looks for infinities.
            _judge(judge, optimizer, allows_float16=getattr(optimizer, "_step_supports_amp_scaling", False))
        with announced(ScalerCall(self, "step", optimizer), code.called_by_user()):
            return original(self, optimizer, *args, **kwargs)

    imitates = device is not None and kind != "cpu"
    if imitates:
        wrap(torch, "is_autocast_enabled", "get_autocast_dtype")(lambda original, device_type="cuda": original("cpu"))

    @wrap(torch.autocast, "__init__")
    def autocast(original: Any, self: Any, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any) -> None:
        if imitates and device_type in ("cuda", "mps"):  # The CPU's follows the target's rules here.
            device_type, dtype = "cpu", dtype or torch.float16
        precision.is_mixed |= device_type != "cpu" and kwargs.get("enabled", args[0] if args else True)
        original(self, device_type, dtype, *args, **kwargs)

    @wrap(torch, "compile")
    def uncompiled(_: Any, model: Any = None, **options: Any) -> Any:
        if model is None:
            return lambda later: torch.compile(later, **options)
        if not code.called_by_user():
            return model
        precision.is_compiled |= not options.get("disable")
        try:
            compiling.check_options(judge.target, **options)
        except RuntimeError as error:
            judge.refuse("compile", "torch.compile", error)
        if device and not options.get("disable") and not compiling.fuse(device, model, **options):
            device.assume("no fusion by `torch.compile`, which may lower the activations")
        return compiling.wrapped(model) if isinstance(model, torch.nn.Module) and not options.get("disable") else model
