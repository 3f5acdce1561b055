"""A loss scaler is switched off without its GPU. It still judges the gradients that it would unscale."""

import weakref
from types import SimpleNamespace
from typing import Any

import torch

from diagnose.rehearsal.stage import Stage
from diagnose.rehearsal.target import objections

# The newest torch whose CUDA kernel for unscaling is known to lack bfloat16: see pull request 194947 of pytorch.
_LAST_WITHOUT_BFLOAT16 = (2, 14)


def _unscale(dtype: Any, allows_float16: bool) -> None:
    """torch's own scaler, on a CPU, with one gradient of this type."""
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        parameter = torch.zeros(1, dtype=dtype)
        parameter.grad = torch.zeros(1, dtype=dtype)
        optimizer = SimpleNamespace(param_groups=[{"params": [parameter]}])
        torch.amp.GradScaler("cpu")._unscale_grads_(optimizer, torch.ones(()), torch.zeros(()), allows_float16)


def _judge(stage: Stage, optimizer: Any, allows_float16: bool) -> None:
    target, evidence = stage.request.target, stage.evidence
    gradients = (each.grad for group in optimizer.param_groups for each in group["params"])
    dtypes = {each.dtype for each in gradients if each is not None}
    if torch.float16 in dtypes:
        try:
            _unscale(torch.float16, allows_float16)
        except ValueError as error:
            objections.note(stage, "scaler", "float16", error)
    if torch.bfloat16 in dtypes and (target is None or target.kind == "cuda"):
        if target is None or target.torch_version <= _LAST_WITHOUT_BFLOAT16:
            lack = NotImplementedError("the CUDA kernel that unscales gradients is not implemented for bfloat16")
            objections.note(stage, "scaler", "bfloat16", lack)
        elif (doubt := "whether this torch can unscale bfloat16 gradients is not known") not in evidence.unjudged:
            evidence.unjudged.append(doubt)


def install(stage: Stage) -> None:
    wrap, precision = stage.patches.wrap, stage.evidence.precision
    kind = stage.request.target.kind if stage.request.target else "cuda"
    in_force: weakref.WeakSet[Any] = weakref.WeakSet()

    @wrap(torch.amp.GradScaler, "__init__")
    def remember(original: Any, self: Any, device: str = "cuda", *args: Any, **kwargs: Any) -> None:
        enabled = kwargs.pop("enabled", args[4] if len(args) > 4 else True)
        original(self, device, *args[:4], **kwargs, enabled=enabled and device == "cpu")
        if enabled and device == kind != "cpu":
            in_force.add(self)
            precision.scales_loss = True

    @wrap(torch.amp.GradScaler, "unscale_")
    def unscale(original: Any, self: Any, optimizer: Any) -> Any:
        if self in in_force:
            _judge(stage, optimizer, allows_float16=False)
        return original(self, optimizer)

    @wrap(torch.amp.GradScaler, "step")
    def step(original: Any, self: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        if self in in_force:  # A fused optimizer unscales for itself, and the scaler only looks for infinities.
            _judge(stage, optimizer, allows_float16=getattr(optimizer, "_step_supports_amp_scaling", False))
        return original(self, optimizer, *args, **kwargs)

    @wrap(torch.autocast, "__init__")
    def note_autocast(original: Any, self: Any, device_type: str, *args: Any, **kwargs: Any) -> None:
        precision.is_mixed |= device_type != "cpu" and kwargs.get("enabled", args[1] if len(args) > 1 else True)
        original(self, device_type, *args, **kwargs)

    def watch_accelerate(module: Any) -> None:
        @wrap(module.Accelerator, "__init__")
        def with_scaler(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
            original(self, *args, **kwargs)
            if self.mixed_precision == "fp16" and kind in ("cuda", "mps"):  # On a CPU it is ignored.
                precision.is_mixed = precision.scales_loss = True
                if stage.traces:
                    self.native_amp, self.scaler = True, torch.amp.GradScaler(kind)

    stage.patches.when_imported("accelerate.accelerator", watch_accelerate)
