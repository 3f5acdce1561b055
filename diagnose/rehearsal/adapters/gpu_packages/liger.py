"""Liger Kernel and Cut Cross Entropy. Their layers compute what torch's own do, and in a trace keep less."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from diagnose.records.evidence import IGNORE_INDEX
from diagnose.rehearsal.adapters.gpu_packages.fused import FusedLayerNorm, FusedRMSNorm
from diagnose.rehearsal.adapters.gpu_packages.parts import Part
from diagnose.rehearsal.core import Events
from diagnose.rehearsal.events import JobEnds, ModelLoaded
from diagnose.rehearsal.standins.device import fused, liger
from diagnose.rehearsal.standins.device.tracer import Tracer

_PREFIX = "apply_liger_kernel_to_"


class _Patcher:
    """Liger patches a model that it is given, or else the classes of those that are built later."""

    def __init__(self, events: Events, device: Tracer | None) -> None:
        self._device = device
        self._waiting: dict[str, dict[str, Any]] = {}  # Options by the type of model.
        self._loaded: set[str] = set()
        events.on(ModelLoaded, self._patch_loaded)
        events.on(JobEnds, self._note_unfollowed)

    def patch(self, kind: str | None, /, *in_order: Any, model: Any = None, **options: Any) -> None:
        if self._device and in_order:
            self._device.cannot_model("Liger's kernels, since they are chosen without their names")
        elif self._device and model is not None:
            liger.apply(self._device, model.get_base_model() if hasattr(model, "get_base_model") else model, options)
        elif kind:
            self._waiting[kind] = options

    def _patch_loaded(self, loaded: ModelLoaded) -> None:
        if (kind := loaded.model.config.model_type) in self._waiting:
            self._loaded.add(kind)
            self.patch(kind, model=loaded.model, **self._waiting[kind])

    def _note_unfollowed(self, _: JobEnds) -> None:
        if self._device and self._waiting.keys() - self._loaded:
            self._device.cannot_model("Liger's kernels, for a model that is not loaded after they are applied")


def _cross_entropy(device: Tracer | None) -> type:
    class CrossEntropy(torch.nn.CrossEntropyLoss):  # type: ignore[misc]
        def __init__(self, weight: Any = None, ignore_index: int = IGNORE_INDEX, **options: Any) -> None:
            known = {name: options[name] for name in ("reduction", "label_smoothing") if name in options}
            super().__init__(weight, ignore_index=ignore_index, **known)

        def forward(self, _input: Any, target: Any) -> Any:
            if device:
                return fused.loss(_input, in_place=True, by_row=self.reduction == "none")
            return super().forward(_input, target)

    return CrossEntropy


def _linear_cross_entropy(device: Tracer | None) -> type:
    class LinearCrossEntropy(torch.nn.CrossEntropyLoss):  # type: ignore[misc]
        def __init__(self, ce_weight: Any = None, ignore_index: int = IGNORE_INDEX, **options: Any) -> None:
            known = {name: options[name] for name in ("reduction", "label_smoothing") if name in options}
            super().__init__(ce_weight, ignore_index=ignore_index, **known)

        def forward(self, lin_weight: Any, _input: Any, target: Any, bias: Any = None) -> Any:
            if device:
                return fused.chunked_loss(_input, lin_weight, device.target.capability, self.reduction == "none")
            return super().forward(F.linear(_input, lin_weight, bias), target)

    return LinearCrossEntropy


def install(events: Events, device: Tracer | None) -> Callable[[], Part]:
    """Returns what makes the package."""
    return functools.partial(_package, _Patcher(events, device), device)


def _package(patcher: _Patcher, device: Tracer | None) -> Part:
    import transformers

    class Patches(Part):
        def __getattr__(self, name: str) -> Any:
            if name.startswith(_PREFIX):
                return functools.partial(patcher.patch, name.removeprefix(_PREFIX))
            if name == "_apply_liger_kernel_to_instance":
                return lambda model, **options: patcher.patch(None, model=model, **options)
            if name == "_apply_liger_kernel":
                return lambda model_type, **options: patcher.patch(model_type, **options)
            return super().__getattr__(name)

    class AutoModel(transformers.AutoModelForCausalLM):  # type: ignore[misc]
        @classmethod
        def from_pretrained(cls, *args: Any, **kwargs: Any) -> Any:
            options = {name: kwargs.pop(name) for name in liger.OPTIONS if name in kwargs}
            model = transformers.AutoModelForCausalLM.from_pretrained(*args, **kwargs)
            patcher.patch(None, model=model, **options)
            return model

    def rms_norm(hidden_size: int, eps: float = 1e-6, *_: Any, in_place: bool = True, **__: Any) -> Any:
        layer = FusedRMSNorm(hidden_size, eps)
        fused.fuse_norms([layer] if device else [], in_place)
        return layer

    layers = Patches(
        "liger_kernel.transformers",
        AutoLigerKernelForCausalLM=AutoModel,
        LigerFusedLinearCrossEntropyLoss=_linear_cross_entropy(device),
        LigerCrossEntropyLoss=_cross_entropy(device),
        LigerRMSNorm=rms_norm,
        LigerLayerNorm=lambda hidden_size, eps=1e-6, *_, **__: FusedLayerNorm(hidden_size, eps),
        monkey_patch=Patches("liger_kernel.transformers.monkey_patch"),
    )
    return Part("liger_kernel", transformers=layers)


def cut_cross_entropy(device: Tracer | None) -> Part:
    def linear_cross_entropy(e: Any, c: Any, targets: Any, *, shift: int = 0, bias: Any = None, **options: Any) -> Any:
        known = {name: options[name] for name in ("ignore_index", "reduction") if name in options}
        if shift:
            e, targets = e[..., : -int(shift), :], targets[..., int(shift) :]
        if device:
            device.assume("Cut Cross Entropy needs what Liger's fused loss does, which is a little more")
            losses = fused.chunked_loss(e, c, device.target.capability, known.get("reduction") == "none")
        else:
            losses = F.cross_entropy(F.linear(e, c, bias).flatten(0, -2).float(), targets.flatten(), **known)
        return losses.view(targets.shape) if losses.dim() else losses

    return Part("cut_cross_entropy", linear_cross_entropy=linear_cross_entropy)
