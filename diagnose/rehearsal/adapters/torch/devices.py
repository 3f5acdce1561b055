"""The job's own code finds its target device available. Libraries find none, and so stay on their CPU paths."""

import difflib
import sys
import time
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import torch

from diagnose.memory.device.limits import FRACTION
from diagnose.memory.device.target import Target
from diagnose.memory.device.trace import Setting
from diagnose.rehearsal.core import Events, Hooks, JobCode, Lacking
from diagnose.rehearsal.core.cards import told
from diagnose.rehearsal.events import OnTarget
from diagnose.rehearsal.standins.device.tracer import Tracer

_NO_TARGET = Target("cpu", "CPU (rehearsal)")
_SOME_MEMORY = 2**34
_SOME_USE = 2**20  # Not zero, since jobs divide by it.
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
# These differ between cards, so each is read only when it is asked for.
_PROPERTIES: dict[str, Callable[[Target], Any]] = {
    "name": lambda card: card.name,
    "total_memory": lambda card: card.memory or _SOME_MEMORY,
    "major": lambda card: card.capability[0],
    "minor": lambda card: card.capability[1],
}
_QUESTIONS: dict[str, Callable[[Target], Any]] = {
    "get_device_name": lambda card: card.name,
    "get_device_capability": lambda card: card.capability,
    "mem_get_info": lambda card: (card.memory or _SOME_MEMORY,) * 2,
    "recommended_max_memory": lambda card: card.working_set or card.memory or _SOME_MEMORY,
}


class _Properties:
    def __init__(self, target: Target, code: JobCode) -> None:
        self._target, self._code = target, code
        vars(self).update(_TYPICAL_PROPERTIES)

    def __getattr__(self, name: str) -> Any:
        if name in _PROPERTIES:
            return told(self._target, name, self._code, _PROPERTIES[name])
        if difflib.get_close_matches(name, ["total_memory"], cutoff=0.8):
            raise AttributeError(f"the device's properties have no attribute '{name}'", name=name, obj=self)
        raise Lacking(f"the GPU's property `{name}`")


class _Event:
    """Times the CPU."""

    def __init__(self, *_: Any, **__: Any) -> None:
        self._at = 0.0

    def record(self, *_: Any) -> None:
        self._at = time.perf_counter()

    def synchronize(self, *_: Any, **__: Any) -> None:
        """Nothing runs behind the job's back."""

    wait = synchronize

    def query(self) -> bool:
        return True

    def elapsed_time(self, end: "_Event") -> float:
        return (end._at - self._at) * 1000


class _Statistics(dict[str, int]):
    def __missing__(self, name: str) -> int:
        return _SOME_USE if "bytes" in name else 0


def _answers(target: Target, code: JobCode) -> dict[str, Any]:
    return {
        "current_device": 0,
        "get_device_properties": _Properties(target, code),
        "memory_summary": "",
        "memory_stats": _Statistics(),
        **dict.fromkeys(("memory_allocated", "max_memory_allocated", "current_allocated_memory"), _SOME_USE),
        **dict.fromkeys(("memory_reserved", "max_memory_reserved", "driver_allocated_memory"), _SOME_USE),
        **dict.fromkeys(("synchronize", "set_device", "reset_peak_memory_stats", "ipc_collect")),
    }


def _note_fraction(code: JobCode, device: Tracer | None, _: Any, /, fraction: float, *__: Any, **___: Any) -> None:
    if device:
        device.trace.settings.append(Setting(FRACTION, str(fraction), code.site()))


def install(hooks: Hooks, named: Target | None, code: JobCode, events: Events, device: Tracer | None) -> None:
    wrap, target = hooks.wrap, named or _NO_TARGET

    def finds(*kinds: str) -> bool:
        if shown := events.current(OnTarget):
            return shown.target.kind in kinds
        if device and target.kind in kinds and not code.called_by_user():
            device.denied_to.add(code.calling_package())
        return target.kind in kinds and code.called_by_user()

    def has_bfloat16(_: Any, including_emulation: bool = True) -> bool:
        return including_emulation or target.capability >= (8, 0)

    def answer_questions(module: Any) -> None:
        for name in _QUESTIONS:
            wrap(module, name, optional=True)(lambda *_, name=name, **__: told(target, name, code, _QUESTIONS[name]))

    for name, value in _answers(target, code).items():
        hooks.answer(torch.cuda, name, value, optional=True)  # What the real one lacks, so does this.
        hooks.answer(torch.mps, name, value, optional=True)
    for module in (torch.cuda, torch.mps):
        answer_questions(module)
        of_target = device if module.__name__ == f"torch.{target.kind}" else None
        wrap(module, "empty_cache")(lambda _, device=of_target: device and device.ledger.empty_cache())
        wrap(module, "set_per_process_memory_fraction")(partial(_note_fraction, code, of_target))
    for module, kind in ((torch.cuda, "cuda"), (torch.mps, "mps"), (torch.backends.mps, "mps")):
        wrap(module, "is_available", "is_built", optional=True)(lambda _, kind=kind: finds(kind))
        wrap(module, "device_count", optional=True)(lambda _, kind=kind: finds(kind) * (target.count or 1))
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
        wrap(accelerator, "device_count")(lambda _: finds("cuda", "mps") * (target.count or 1))
        wrap(accelerator, "empty_cache", optional=True)(lambda _: device.ledger.empty_cache() if device else None)
        answer_questions(accelerator)
        answers = _answers(target, code) | {"current_device_index": 0, "set_device_index": None}
        for name, value in answers.items():
            hooks.answer(accelerator, name, value, optional=True)
        # Libraries cope with None. Jobs read its `type` without asking.
        wrap(accelerator, "current_accelerator")(
            lambda *_, **__: torch.device(target.kind) if code.called_by_user() else None
        )
