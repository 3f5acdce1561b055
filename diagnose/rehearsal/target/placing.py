"""Judges the devices that a job names, which the rehearsal takes all for the CPU."""

from typing import Any

import torch

from diagnose.memory.device.target import Target
from diagnose.rehearsal.stage import Stage
from diagnose.rehearsal.target import objections

_KINDS = ("cuda", "mps", "xpu")


def judge_device(stage: Stage, place: Any, dtype: Any = None) -> None:
    """`dtype` is that of the tensor that goes there."""
    target = stage.request.target
    if target is None or target.kind == "ipu" or not stage.observes or not isinstance(place, str | torch.device):
        return
    kind, _, index = str(place).partition(":")
    if kind in _KINDS and kind != target.kind:
        objections.refuse(stage, "device", kind, RuntimeError(f"{target.name} has no `{kind}` device"))
    elif kind == "cuda" and target.count and index.isdigit() and int(index) >= target.count:
        objections.refuse(stage, "device", str(place), RuntimeError(f"there is no `{place}` among {target.count} GPUs"))
    elif kind == "mps" and dtype is torch.float64:
        objections.refuse(stage, "device", "float64", TypeError("MPS has no float64 tensors"))


def judge_8bit_optimizer(target: Target | None, name: str) -> None:
    """bitsandbytes 0.51 has that kernel for CUDA, XPU and the CPU."""
    if target and target.kind == "mps" and "8bit" in name:
        raise NotImplementedError(f"bitsandbytes has no MPS kernel for `{name}`")
