"""Keeps everything on the CPU, even where the job names a GPU outright."""

import sys
from types import SimpleNamespace
from typing import Any

import torch

from diagnose.rehearsal.stage import Stage

_ANSWERS: dict[str, Any] = {
    "is_available": False,
    "device_count": 0,
    "current_device": 0,
    "is_bf16_supported": True,
    "get_device_name": "CPU (rehearsal)",
    "get_device_capability": (8, 0),
    "get_device_properties": SimpleNamespace(name="CPU (rehearsal)", total_memory=2**34, major=8, minor=0),
    "mem_get_info": (2**34, 2**34),
    "memory_summary": "",
    **dict.fromkeys(("memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved"), 0),
    **dict.fromkeys(("current_allocated_memory", "driver_allocated_memory"), 0),
    **dict.fromkeys(("synchronize", "set_device", "empty_cache", "reset_peak_memory_stats", "ipc_collect")),
    "set_per_process_memory_fraction": None,
}


def on_cpu(device: Any) -> Any:
    is_device = isinstance(device, str | torch.device) and str(device).startswith(("cuda", "mps", "xpu"))
    return "cpu" if is_device or type(device) is int else device


def install(stage: Stage) -> None:
    patches = stage.patches
    for name, value in _ANSWERS.items():
        patches.answer(torch.cuda, name, value)
        patches.answer(torch.mps, name, value)
    patches.answer(torch.backends.mps, "is_available", False)
    if accelerator := getattr(torch, "accelerator", None):
        patches.answer(accelerator, "is_available", False)

        @patches.wrap(accelerator, "current_accelerator")
        def current_accelerator(*_: Any, **__: Any) -> Any:
            # Libraries cope with None. Jobs read its `type` without asking.
            return torch.device("cpu") if stage.user_file(sys._getframe(2).f_code.co_filename) else None

    patches.wrap(torch, "set_default_device")(lambda original, device: original(on_cpu(device)))
    patches.wrap(torch, "compile")(lambda _, model=None, **__: model if model is not None else lambda target: target)
    patches.wrap(torch.Tensor, "cuda", "pin_memory")(lambda _, tensor, *__, **___: tensor)
    patches.wrap(torch, "load")(lambda original, f, _=None, *args, **kwargs: original(f, "cpu", *args, **_rest(kwargs)))

    @patches.wrap(torch.Tensor, "to")
    @patches.wrap(torch.nn.Module, "to")
    def to(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        if "device" in kwargs:
            kwargs["device"] = on_cpu(kwargs["device"])
        return original(self, *map(on_cpu, args[:1]), *args[1:], **kwargs)


def _rest(kwargs: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in kwargs.items() if name != "map_location"}
