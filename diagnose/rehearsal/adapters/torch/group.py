"""Makes the job rank 0 of a process group that opens no socket. Every other rank is taken to do just as this one."""

import copy
import inspect
import linecache
import os
import re
import sys
from collections.abc import Callable
from contextlib import nullcontext, suppress
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
import torch.multiprocessing

from diagnose.rehearsal.core import Hooks, JobCode
from diagnose.rehearsal.protocol import Request
from diagnose.rehearsal.standins.device.rank import join_group
from diagnose.rehearsal.standins.device.tracer import Tracer

# Under a launcher, these would have made the group before the job asks for its rank.
_MAKE_A_GROUP = {"transformers", "accelerate", "trl", "deepspeed", "lightning", "pytorch_lightning"}
_FIND_A_LONE_PROCESS = _MAKE_A_GROUP | {
    *("torch", "lightning_fabric", "lightning_utilities", "torchmetrics"),
    *("datasets", "peft", "sentence_transformers", "diffusers"),
}
_READERS = ("os", "collections")
_NEEDS_A_VALUE = re.compile(r"int\(\s*[\w.]*get(env)?\([^,()]*\)\s*\)")


class _Done:
    """The handle of an exchange that was asked not to wait."""

    def __init__(self, tensors: list[Any]) -> None:
        self._tensors = tensors

    def wait(self, *_: Any, **__: Any) -> bool:
        return True

    is_completed = wait

    def get_future(self) -> Any:
        future = torch.futures.Future()
        future.set_result(self._tensors)
        return future


def _sum(size: int, tensor: Any, op: Any) -> None:
    if size > 1 and op == dist.ReduceOp.SUM and tensor.dtype != torch.bool:
        tensor.data.mul_(size)


def _to_each(tensors: Any, tensor: Any) -> None:
    for each in tensors or ():
        each.data.copy_(tensor.data.view_as(each))


def _objects(objects: Any, value: Any) -> None:
    for place in range(len(objects or ())):
        objects[place] = copy.deepcopy(value)


# Each gets the size of the group, and the call's arguments in their order.
_EXCHANGES: dict[str, Callable[..., None]] = {
    **dict.fromkeys(("barrier", "monitored_barrier", "broadcast", "broadcast_object_list"), lambda *_: None),
    "all_reduce": lambda size, tensor, op, *_: _sum(size, tensor, op),
    "reduce": lambda size, tensor, root, op, *_: _sum(size, tensor, op),
    "all_gather": lambda size, tensors, tensor, *_: _to_each(tensors, tensor),
    "all_gather_into_tensor": lambda size, whole, tensor, *_: _to_each(whole.data.view(size, -1).unbind(), tensor),
    "gather": lambda size, tensor, tensors, *_: _to_each(tensors, tensor),
    "all_gather_object": lambda size, objects, value, *_: _objects(objects, value),
    "gather_object": lambda size, value, objects, *_: _objects(objects, value),
}


def _exchange_with_oneself(hooks: Hooks, code: JobCode, device: Tracer | None) -> None:
    def exchange(original: Any, *args: Any, **kwargs: Any) -> Any:
        if device and not code.called_by_user() and "object" not in original.__name__:
            return original(*args, **kwargs)  # The tracer counts what FSDP's exchanges allocate.
        given = inspect.signature(original).bind(*args, **kwargs)
        given.apply_defaults()
        size = dist.get_world_size(given.arguments["group"])
        with torch._C.DisableTorchFunction():
            _EXCHANGES[original.__name__](size, *given.args)
        return _Done(list(given.args[:1])) if given.arguments.get("async_op") else None

    hooks.wrap(dist, *_EXCHANGES)(exchange)


class _Variables:
    """The trainers' libraries find a lone process, and their adapters do the rest. All other code finds these."""

    def __init__(self, request: Request, code: JobCode) -> None:
        self.values, self.are_set = dict(request.rank_variables), request.has_ranks
        self._code = code

    def look_up(self, original: Any, environment: Any, name: Any) -> Any:
        try:
            return original(environment, name)
        except KeyError:
            if name not in self.values or not (
                self._code.called_by_user(_READERS)
                or (self.are_set and self._code.calling_package(_READERS) not in _FIND_A_LONE_PROCESS)
            ):
                raise
            self.are_set = self.are_set or (not name.startswith("SLURM_") and self._is_required())
            if not (self.are_set or name.startswith("SLURM_")):
                raise
        return self.values[name]

    def delete(self, original: Any, environment: Any, name: Any) -> None:
        is_ours = self.are_set and self._code.called_by_user(_READERS) and name in self.values
        with suppress(KeyError) if is_ours else nullcontext():
            original(environment, name)
        if is_ours:
            del self.values[name]

    def _is_required(self) -> bool:
        """A plain script that only asks whether there is a launcher is told that there is none."""
        _, frame = next(self._code.frames())
        inner: Any = sys._getframe()
        while inner.f_back is not frame:
            inner = inner.f_back
        is_subscript = inner.f_globals["__name__"].startswith("diagnose.")
        return is_subscript or bool(_NEEDS_A_VALUE.search(linecache.getline(frame.f_code.co_filename, frame.f_lineno)))


def install(hooks: Hooks, request: Request, code: JobCode, device: Tracer | None) -> None:
    variables, wrap = _Variables(request, code), hooks.wrap
    wrap(os._Environ, "__getitem__")(variables.look_up)
    wrap(os._Environ, "__delitem__")(variables.delete)
    if not dist.is_available():
        return
    _exchange_with_oneself(hooks, code, device)

    def join(size: int | None = None) -> None:
        variables.are_set = True
        join_group(size or int(os.environ.get("WORLD_SIZE") or request.ranks), device)

    @wrap(dist, "init_process_group")
    def init(original: Any, *args: Any, **kwargs: Any) -> None:
        given = inspect.signature(original).bind(*args, **kwargs).arguments
        if given.get("backend") == "fake":
            original(*args, **kwargs)
        else:
            join(max(given.get("world_size") or 0, 0))

    @wrap(dist.distributed_c10d, "_get_default_group")
    def default_group(original: Any) -> Any:
        if request.has_ranks and _MAKE_A_GROUP & {*request.imports} and not dist.is_initialized():
            join()
        return original()

    @wrap(dist, "new_group")
    def new_group(original: Any, *args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(original).bind(*args, **kwargs).arguments
        return original(given.get("ranks"), use_local_synchronization=given.get("use_local_synchronization", False))

    wrap(dist.device_mesh, "init_device_mesh")(
        lambda original, device_type, *args, **kwargs: original("cpu", *args, **kwargs)
    )

    @wrap(torch.multiprocessing, "spawn", "start_processes")
    def first_process(original: Any, fn: Any, args: Any = (), *others: Any, **options: Any) -> Any:
        if not code.called_by_user():
            return original(fn, args, *others, **options)
        fn(0, *args)
        return SimpleNamespace(join=lambda *_, **__: True)
