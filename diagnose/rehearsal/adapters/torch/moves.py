"""Keeps everything on the CPU, even where the job names a GPU outright, and announces where it was meant to go."""

from typing import Any

import torch

from diagnose.rehearsal.core import Events, Hooks, JobCode, Judge
from diagnose.rehearsal.core.tensors import names_accelerator
from diagnose.rehearsal.events import ModuleMove, Place, TensorMove
from diagnose.rehearsal.standins.device.offload import Offload
from diagnose.rehearsal.standins.device.tracer import Tracer

_JOBS_CPU = Place("cpu", is_accelerator=False, is_jobs_cpu=True)
_CPUS_KEPT = 64


def on_cpu(device: Any) -> Any:
    return "cpu" if names_accelerator(device) else device


class Places:
    """Libraries find no GPU here, so they name the CPU where they would name the target. So does `tensor.device`."""

    def __init__(self, code: JobCode, judge: Judge) -> None:
        self._code, self._judge = code, judge
        self._jobs_cpus: list[Any] = []

    def make(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Stands for `torch.device`."""
        device = function(*args, **kwargs)
        if device.type == "cpu" and not isinstance(next(iter(args), ""), torch.device) and self._code.called_by_user():
            self._jobs_cpus = [*self._jobs_cpus[:_CPUS_KEPT], device]  # The first are those that last.
        return device

    def of(self, given: Any, dtype: Any = None) -> Place:
        if names_accelerator(given):
            self._judge.device(given, dtype)
            return Place(given, is_accelerator=True, is_jobs_cpu=False)
        if isinstance(given, str):
            return Place(given, False, given == "cpu" and self._code.called_by_user())
        return Place(given, False, any(given is each for each in self._jobs_cpus))


def install(hooks: Hooks, events: Events, places: Places, tracer: Tracer | None) -> None:
    plain_to = {torch.Tensor: torch.Tensor.to, torch.nn.Module: torch.nn.Module.to}

    def move(subject: Any, place: Place, *args: Any, **kwargs: Any) -> Any:
        if isinstance(subject, torch.nn.Module):
            with events.during(ModuleMove(subject, place)):
                return plain_to[torch.nn.Module](subject, *args, **kwargs)
        with events.during(TensorMove(subject, place)) as moved:
            moved.output = plain_to[torch.Tensor](subject, *args, **kwargs | ({"copy": True} if moved.copies else {}))
        return moved.output

    def to(original: Any, subject: Any, *args: Any, **kwargs: Any) -> Any:
        given = kwargs.get("device", args[0] if args else None)
        # The function mode calls a tensor's method a second time, by its name.
        if given is None or isinstance(given, torch.dtype) or events.current(TensorMove):
            return original(subject, *args, **kwargs)
        dtypes = (each for each in (*args, kwargs.get("dtype"), getattr(subject, "dtype", None)))
        place = places.of(given, next((each for each in dtypes if isinstance(each, torch.dtype)), None))
        kwargs |= {"device": on_cpu(given)} if "device" in kwargs else {}
        return move(subject, place, *map(on_cpu, args[:1]), *args[1:], **kwargs)

    def cuda(_: Any, subject: Any, device: Any = None, *__: Any, **___: Any) -> Any:
        return move(subject, places.of(f"cuda:{device}" if type(device) is int else device or "cuda"), "cpu")

    for kind in plain_to:
        hooks.wrap(kind, "to")(to)
        hooks.wrap(kind, "cuda")(cuda)
        hooks.wrap(kind, "cpu")(lambda _, subject, *__, **___: move(subject, _JOBS_CPU, "cpu"))
    hooks.wrap(torch.Tensor, "pin_memory")(lambda _, tensor, *__, **___: tensor)

    offload = Offload(tracer) if tracer and tracer.target.kind == "cuda" else None

    @hooks.wrap(torch.autograd.graph.save_on_cpu, "__init__")
    def keep_in_ram(original: Any, self: Any, *_: Any, **__: Any) -> None:
        original(self)  # Pinned memory needs a GPU.
        if offload:
            self.pack_hook, self.unpack_hook = offload.pack, offload.unpack

    @hooks.wrap(torch, "set_default_device")
    def set_default_device(original: Any, device: Any) -> None:
        is_accelerator = places.of(device).is_accelerator
        if tracer and tracer.target.kind != "cpu":
            tracer.on_device = is_accelerator or None
        original(on_cpu(device))
