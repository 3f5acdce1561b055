"""Lets torch's DDP and FSDP run as one rank of a process group that exchanges nothing."""

import inspect
import weakref
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils._pytree import tree_map_only

from diagnose.memory.device.trace import Category
from diagnose.rehearsal.adapters.torch import fsdp
from diagnose.rehearsal.core import Hooks, JobCode
from diagnose.rehearsal.standins.device.rank import Rank
from diagnose.rehearsal.standins.device.tracer import Tracer

# The module, the class if any, and the functions whose allocations hold each thing.
_PURPOSES: tuple[tuple[str, str, tuple[str, ...], Category], ...] = (
    ("torch.nn.parallel", "DistributedDataParallel", ("_pre_forward",), "gradients"),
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


def _pass_through(hooks: Hooks) -> None:
    """Outside a trace, DDP is only a module around the model: its buckets would not be in RAM."""

    @hooks.wrap(DistributedDataParallel, "__init__")
    def hold(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        given = inspect.signature(original).bind(self, *args, **kwargs)
        given.apply_defaults()
        torch.nn.Module.__init__(self)
        for name in ("module", "device_ids", "broadcast_buffers", "find_unused_parameters", "static_graph"):
            setattr(self, name, given.arguments[name])
        self.process_group = given.arguments["process_group"] or dist.distributed_c10d._get_default_group()
        self.parameters_to_ignore = set(getattr(self.module, "_ddp_params_and_buffers_to_ignore", ()))
        self.device, self.require_backward_grad_sync = torch.device("cpu"), True

    hooks.wrap(DistributedDataParallel, "forward")(lambda _, self, /, *args, **kwargs: self.module(*args, **kwargs))
    hooks.wrap(DistributedDataParallel, "join")(lambda *_, **__: nullcontext())
    hooks.wrap(DistributedDataParallel, "__getstate__")(lambda _, self: {**vars(self), "process_group": None})
    hooks.wrap(DistributedDataParallel, "__setstate__")(lambda _, self, state: vars(self).update(state))
    hooks.wrap(DistributedDataParallel, "_set_static_graph")(lambda _, self: setattr(self, "static_graph", True))


def _trace_ddp(hooks: Hooks, tracer: Tracer, rank: Rank | None) -> None:
    register = DistributedDataParallel.register_comm_hook
    # Comparing the ranks' shapes needs real answers from the others.
    hooks.answer(torch.nn.parallel.distributed, "_verify_param_shape_across_processes")
    hooks.answer(DistributedDataParallel, "_passing_sync_batchnorm_handle")

    @hooks.wrap(DistributedDataParallel, "__init__")
    def on_cpu(
        original: Any,
        self: Any,
        module: Any,
        device_ids: Any = None,
        output_device: Any = None,
        *args: Any,
        **options: Any,
    ) -> None:
        from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook

        if rank and not tracer.trace.ranks:  # accelerate has described the model that it wraps.
            rank.note(module, is_mixed=False)
        with rank.wrapping() if rank else tracer.placing(tracer.in_use or None), tracer.ledger.making("gradients"):
            original(self, module, None, None, *args, **options)
        register(self, None, noop_hook)  # The fake group's reductions have no result.
        if device_ids:  # DDP moves the inputs there.
            self.register_forward_pre_hook(
                lambda _, *given: tree_map_only(torch.Tensor, _to_device, given), with_kwargs=True
            )


def _to_device(tensor: Any) -> Any:
    return tensor.to("cuda")


def install(hooks: Hooks, code: JobCode, tracer: Tracer | None, rank: Rank | None) -> None:
    if not dist.is_available():
        return
    if tracer:
        _trace_ddp(hooks, tracer, rank)
        _label_allocations(hooks, tracer)
    else:
        _pass_through(hooks)
    if tracer and rank:
        _follow_resizing(hooks, tracer)
    hooks.answer(DistributedDataParallel, "register_comm_hook")
    hooks.wrap(torch.nn.SyncBatchNorm, "forward")(lambda _, *args: torch.nn.modules.batchnorm._BatchNorm.forward(*args))
    hooks.when_imported("torch.distributed.fsdp", partial(fsdp.install, hooks, code, tracer, rank))


def _label_allocations(hooks: Hooks, tracer: Tracer) -> None:
    def label(owner: str, names: tuple[str, ...], category: Category, module: Any) -> None:
        @hooks.wrap(getattr(module, owner) if owner else module, *names)
        def making(original: Any, *args: Any, **kwargs: Any) -> Any:
            with tracer.ledger.making(category):
                return original(*args, **kwargs)

    for module, owner, names, category in _PURPOSES:
        hooks.when_imported(module, partial(label, owner, names, category))
