"""Keeps everything on the CPU, even where the job names a GPU outright.

The job's own code finds its target device available. Libraries find none, and so stay on their CPU paths.
"""

from types import SimpleNamespace
from typing import Any

import torch

from diagnose.devices.target import Target
from diagnose.rehearsal.stage import Stage

_NO_TARGET = Target("cpu", "CPU (rehearsal)")
_SOME_MEMORY = 2**34


def _answers(target: Target) -> dict[str, Any]:
    memory, (major, minor) = target.memory or _SOME_MEMORY, target.capability
    return {
        "current_device": 0,
        "is_bf16_supported": True,  # As torch answers on any card, counting emulation.
        "get_device_name": target.name,
        "get_device_capability": target.capability,
        "get_device_properties": SimpleNamespace(name=target.name, total_memory=memory, major=major, minor=minor),
        "mem_get_info": (memory, memory),
        "recommended_max_memory": target.working_set or memory,
        "memory_summary": "",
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
    wrap = stage.patches.wrap

    def finds(*kinds: str) -> bool:
        return target.kind in kinds and stage.called_by_user()

    for name, value in _answers(target).items():
        stage.patches.answer(torch.cuda, name, value)
        stage.patches.answer(torch.mps, name, value)
    for module, kind in ((torch.cuda, "cuda"), (torch.mps, "mps"), (torch.backends.mps, "mps")):
        wrap(module, "is_available", "is_built")(lambda _, kind=kind: finds(kind))
        wrap(module, "device_count")(lambda _, kind=kind: int(finds(kind)))
    if accelerator := getattr(torch, "accelerator", None):
        wrap(accelerator, "is_available")(lambda _: finds("cuda", "mps"))
        # Libraries cope with None. Jobs read its `type` without asking.
        wrap(accelerator, "current_accelerator")(
            lambda *_, **__: torch.device(target.kind) if stage.called_by_user() else None
        )


def install(stage: Stage) -> None:
    patches = stage.patches
    _show_target(stage, stage.request.target or _NO_TARGET)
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
