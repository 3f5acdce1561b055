"""Keeps everything on the CPU, even where the job names a GPU outright.

The job's own code finds its target device available. Libraries find none, and so stay on their CPU paths.
"""

import difflib
import sys
import time
from collections import defaultdict
from types import ModuleType
from typing import Any

import torch

from diagnose.memory.device.target import Target
from diagnose.rehearsal.stage import Stage
from diagnose.rehearsal.stops import Lacking
from diagnose.rehearsal.target.placing import judge_device

_NO_TARGET = Target("cpu", "CPU (rehearsal)")
_SOME_MEMORY = 2**34
_CUDA_VERSION, _CUDNN_VERSION = "12.8", 91000
# Jobs print these, and none of our figures depends on them.
_TYPICAL_PROPERTIES = {
    "multi_processor_count": 80,
    "max_threads_per_multi_processor": 2048,
    "warp_size": 32,
    "L2_cache_size": 2**22,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_multiprocessor": 64 * 2**10,
    "is_integrated": 0,
    "is_multi_gpu_board": 0,
    "uuid": "0" * 32,
}


class _Properties:
    def __init__(self, target: Target) -> None:
        self.name, self.total_memory = target.name, target.memory or _SOME_MEMORY
        self.major, self.minor = target.capability
        vars(self).update(_TYPICAL_PROPERTIES)

    def __getattr__(self, name: str) -> Any:
        if difflib.get_close_matches(name, ["total_memory"], cutoff=0.8):
            raise AttributeError(f"the device's properties have no attribute '{name}'", name=name, obj=self)
        raise Lacking(f"the GPU's property `{name}`")


class _Event:
    """Times the CPU."""

    def __init__(self, *_: Any, **__: Any) -> None:
        self._at = 0.0

    def record(self, *_: Any) -> None:
        self._at = time.perf_counter()

    def synchronize(self) -> None:
        """Nothing runs behind the job's back."""

    def elapsed_time(self, end: "_Event") -> float:
        return (end._at - self._at) * 1000


def _answers(target: Target) -> dict[str, Any]:
    memory = target.memory or _SOME_MEMORY
    return {
        "current_device": 0,
        "get_device_name": target.name,
        "get_device_capability": target.capability,
        "get_device_properties": _Properties(target),
        "mem_get_info": (memory, memory),
        "recommended_max_memory": target.working_set or memory,
        "memory_summary": "",
        "memory_stats": defaultdict(int),
        **dict.fromkeys(("memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved"), 0),
        **dict.fromkeys(("current_allocated_memory", "driver_allocated_memory"), 0),
        **dict.fromkeys(("synchronize", "set_device", "empty_cache", "reset_peak_memory_stats", "ipc_collect")),
        "set_per_process_memory_fraction": None,
    }


def on_cpu(device: Any) -> Any:
    return "cpu" if names_accelerator(device) else device


def names_accelerator(device: Any) -> bool:
    is_name = isinstance(device, str | torch.device) and str(device).startswith(("cuda", "mps", "xpu"))
    return is_name or type(device) is int


def _show_target(stage: Stage, target: Target) -> None:
    wrap, activity = stage.patches.wrap, stage.activity

    def finds(*kinds: str) -> bool:
        if activity.shown_to_libraries:
            return activity.shown_to_libraries.kind in kinds
        if target.kind in kinds and not stage.called_by_user():
            activity.denied_the_device.add(stage.calling_package())
        return target.kind in kinds and stage.called_by_user()

    def has_bfloat16(_: Any, including_emulation: bool = True) -> bool:
        return including_emulation or target.capability >= (8, 0)

    for name, value in _answers(target).items():
        stage.patches.answer(torch.cuda, name, value, optional=True)  # What the real one lacks, so does this.
        stage.patches.answer(torch.mps, name, value, optional=True)
    for module, kind in ((torch.cuda, "cuda"), (torch.mps, "mps"), (torch.backends.mps, "mps")):
        wrap(module, "is_available", "is_built", optional=True)(lambda _, kind=kind: finds(kind))
        wrap(module, "device_count", optional=True)(lambda _, kind=kind: int(finds(kind)))
    wrap(torch.cuda, "is_bf16_supported")(has_bfloat16)
    wrap(torch.cuda, "is_tf32_supported", optional=True)(lambda _: finds("cuda") and target.capability >= (8, 0))
    wrap(torch.backends.mps, "is_macos_or_newer", "is_macos13_or_newer", optional=True)(lambda *_, **__: finds("mps"))
    wrap(torch.backends.cudnn, "version")(lambda original: _CUDNN_VERSION if finds("cuda") else original())
    wrap(torch.cuda, "Event")(lambda _, *args, **kwargs: _Event())
    if torch.version.cuda is None:
        version = property(lambda _: _CUDA_VERSION if finds("cuda") else None)
        sys.modules["torch.version"].__class__ = type("Version", (ModuleType,), {"cuda": version})
    if accelerator := getattr(torch, "accelerator", None):
        wrap(accelerator, "is_available")(lambda _: finds("cuda", "mps"))
        # Libraries cope with None. Jobs read its `type` without asking.
        wrap(accelerator, "current_accelerator")(
            lambda *_, **__: torch.device(target.kind) if stage.called_by_user() else None
        )


def install(stage: Stage) -> None:
    patches = stage.patches
    _show_target(stage, stage.request.target or _NO_TARGET)
    patches.wrap(torch.Tensor, "pin_memory")(lambda _, tensor, *__, **___: tensor)
    patches.wrap(torch, "load")(lambda original, f, _=None, *args, **kwargs: original(f, "cpu", *args, **_rest(kwargs)))

    @patches.wrap(torch, "set_default_device")
    def set_default_device(original: Any, device: Any) -> None:
        judge_device(stage, device)
        original(on_cpu(device))

    @patches.wrap(torch.Tensor, "cuda")
    def cuda(_: Any, tensor: Any, device: Any = None, *__: Any, **___: Any) -> Any:
        judge_device(stage, f"cuda:{device}" if type(device) is int else device or "cuda")
        return tensor

    @patches.wrap(torch.Tensor, "to")
    @patches.wrap(torch.nn.Module, "to")
    def to(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        if names_accelerator(place := kwargs.get("device", args[0] if args else None)):
            dtypes = (each for each in (*args, kwargs.get("dtype"), getattr(self, "dtype", None)))
            judge_device(stage, place, next((each for each in dtypes if isinstance(each, torch.dtype)), None))
        if "device" in kwargs:
            kwargs["device"] = on_cpu(kwargs["device"])
        return original(self, *map(on_cpu, args[:1]), *args[1:], **kwargs)


def _rest(kwargs: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in kwargs.items() if name != "map_location"}
