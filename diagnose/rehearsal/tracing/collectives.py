"""Lets torch's DDP and FSDP run on weightless tensors, as one rank of a process group that exchanges nothing."""

import weakref
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor
from torch.utils._pytree import tree_map_only

from diagnose.memory.device.trace import Category
from diagnose.rehearsal.stage import Stage
from diagnose.rehearsal.standins.layouts import tensors_of
from diagnose.rehearsal.tracing.ledger import Ledger
from diagnose.rehearsal.tracing.tracer import Tracer

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_LEAVE_THEIR_INPUT = ("allreduce", "broadcast")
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


def _dispatch_locally(stage: Stage, tracer: Tracer) -> None:
    def emptied(tensor: Any) -> Any:
        return torch.empty(0, dtype=tensor.dtype)

    @stage.patches.wrap(Tracer, "__torch_dispatch__")
    def dispatch(original: Any, self: Any, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # DTensor works out its shards' shapes on fake tensors, which are no allocations.
        if torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None:
            return function(*args, **kwargs or {})
        if any(each not in _PLAIN for each in types):
            return NotImplemented  # The subclass then calls back with its local tensors.
        if function.namespace == "c10d":  # The fake group would really copy between the others' tensors.
            is_harmless = function.__name__.startswith(_LEAVE_THEIR_INPUT)
            if tracer.target.kind == "cpu" and not is_harmless:  # gloo stages the whole tensor. NCCL does not.
                tracer.ledger.remove(tracer.ledger.add(max((each.nbytes for each in tensors_of(args)), default=0)))
            return function(*(args if is_harmless else tree_map_only(torch.Tensor, emptied, args)), **kwargs or {})
        if function.__name__.startswith(("wait_tensor", "_wrap_tensor_autograd")):
            return args[0]
        if function.__name__.startswith("all_gather_copy_in") and isinstance(args[1], torch.Tensor):
            return args[1][: args[3]], args[1]  # Views of its buffer, though its schema does not say so.
        return original(self, function, types, args, kwargs)

    @stage.patches.wrap(Ledger, "number")
    def of_shard(original: Any, self: Any, tensor: Any) -> Any:
        return original(self, tensor._local_tensor if isinstance(tensor, DTensor) else tensor)


def _follow_resizing(stage: Stage, tracer: Tracer) -> None:
    """FSDP frees a gathered weight by resizing its storage to nothing, which a weightless one cannot do."""
    released: weakref.WeakSet[Any] = weakref.WeakSet()

    @stage.patches.wrap(torch.UntypedStorage, "resize_")
    def resize(original: Any, storage: Any, size: int) -> Any:
        if storage.resizable():
            original(storage, size)
        else:
            (released.discard if size else released.add)(storage)
        tracer.ledger.resize(storage, size)
        return storage

    @stage.patches.wrap(torch.UntypedStorage, "size", "nbytes")
    def size(original: Any, storage: Any) -> Any:
        return 0 if storage in released else original(storage)


def join_group(stage: Stage, size: int) -> None:
    from torch.testing._internal.distributed.fake_pg import FakeStore  # The import registers the backend.

    tracer: Tracer = stage.shared(Tracer)
    _dispatch_locally(stage, tracer)
    _follow_resizing(stage, tracer)
    dist.init_process_group("fake", rank=0, world_size=size, store=FakeStore())
    mesh = dist.device_mesh.init_device_mesh("cpu", (size,))  # The default is this machine's accelerator.

    @stage.patches.wrap(dist.fsdp, "fully_shard")
    def on_cpu(original: Any, *args: Any, **kwargs: Any) -> Any:
        with tracer.placing(True):
            return original(*args, **kwargs | {"mesh": mesh})

    def label(module: Any, owner: str, names: tuple[str, ...], category: Category) -> None:
        @stage.patches.wrap(getattr(module, owner) if owner else module, *names)
        def making(original: Any, *args: Any, **kwargs: Any) -> Any:
            with tracer.ledger.making(category):
                return original(*args, **kwargs)

    for module, *purpose in _PURPOSES:
        stage.patches.when_imported(module, lambda loaded, purpose=purpose: label(loaded, *purpose))  # type: ignore[misc]
