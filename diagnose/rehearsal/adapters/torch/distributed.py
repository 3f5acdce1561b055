"""Lets torch's DDP and FSDP run on weightless tensors, as one rank of a process group that exchanges nothing."""

import weakref
from functools import cache, partial
from typing import Any

import torch
import torch.distributed as dist

from diagnose.memory.device.trace import Category
from diagnose.rehearsal.core import Hooks
from diagnose.rehearsal.standins.device.tracer import Tracer

# The module, the class if any, and the functions whose allocations hold each thing.
_PURPOSES: tuple[tuple[str, str, tuple[str, ...], Category], ...] = (
    ("torch.nn.parallel", "DistributedDataParallel", ("__init__", "_pre_forward"), "gradients"),
    ("torch.nn.parallel.distributed", "", ("_sync_module_states",), "workspace"),
    ("torch.distributed.fsdp._runtime_utils", "", ("_unshard",), "weight_copies"),
    ("torch.distributed.fsdp._runtime_utils", "", ("_post_backward_hook",), "gradients"),
    ("torch.distributed.fsdp._fully_shard._fsdp_param_group", "FSDPParamGroup", ("post_backward",), "gradients"),
    (
        "torch.distributed.fsdp._fully_shard._fsdp_param_group",
        "FSDPParamGroup",
        ("unshard", "wait_for_unshard"),
        "weight_copies",
    ),
)


def _follow_resizing(hooks: Hooks, tracer: Tracer) -> None:
    """FSDP frees a gathered weight by resizing its storage to nothing, which a weightless one cannot do."""
    released: weakref.WeakSet[Any] = weakref.WeakSet()

    @hooks.wrap(torch.UntypedStorage, "resize_")
    def resize(original: Any, storage: Any, size: int) -> Any:
        if storage.resizable():
            original(storage, size)
        else:
            (released.discard if size else released.add)(storage)
        tracer.ledger.resize(storage, size)
        return storage

    @hooks.wrap(torch.UntypedStorage, "size", "nbytes")
    def size(original: Any, storage: Any) -> Any:
        return 0 if storage in released else original(storage)


def install(hooks: Hooks, tracer: Tracer) -> None:
    _follow_resizing(hooks, tracer)
    # Comparing the ranks' shapes needs real answers from the others.
    hooks.answer(torch.nn.parallel.distributed, "_verify_param_shape_across_processes")
    mesh = cache(lambda: dist.device_mesh.init_device_mesh("cpu", (dist.get_world_size(),)))

    def on_cpu(original: Any, *args: Any, **kwargs: Any) -> Any:
        kwargs["mesh"] = mesh()  # The default is this machine's accelerator.
        with tracer.placing(True):
            return original(*args, **kwargs)

    def label(owner: str, names: tuple[str, ...], category: Category, module: Any) -> None:
        @hooks.wrap(getattr(module, owner) if owner else module, *names)
        def making(original: Any, *args: Any, **kwargs: Any) -> Any:
            with tracer.ledger.making(category):
                return original(*args, **kwargs)

    # FSDP2 lies there from torch 2.6.
    hooks.when_imported("torch.distributed.fsdp", lambda fsdp: hooks.wrap(fsdp, "fully_shard", optional=True)(on_cpu))
    for module, owner, names, category in _PURPOSES:
        hooks.when_imported(module, partial(label, owner, names, category))
