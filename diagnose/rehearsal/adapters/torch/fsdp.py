"""Lets FSDP shard a weightless model on the CPU, whether accelerate applies it or the job itself does."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
import torch.distributed as dist

from diagnose.records.sharding import Precision, Sharding
from diagnose.rehearsal.core import Hooks, JobCode, Unavailable
from diagnose.rehearsal.standins.device import quantized
from diagnose.rehearsal.standins.device.rank import Rank
from diagnose.rehearsal.standins.device.tracer import Tracer

_PRECISIONS: dict[Any, Precision] = {torch.bfloat16: "bf16", torch.float16: "fp16"}
_STAGES = {"NO_SHARD": 0, "SHARD_GRAD_OP": 2, "_HYBRID_SHARD_ZERO2": 2}


def _sharding(method: Any, stage: int, policy: Any, offloads: bool) -> Sharding:
    precision = _PRECISIONS.get(getattr(policy, "param_dtype", None))
    return Sharding(method, stage, offloads_optimizer=offloads, offloads_weights=offloads, precision=precision)


class _ByTheJob:
    def __init__(self, code: JobCode, tracer: Tracer | None, rank: Rank | None) -> None:
        self._code, self._tracer, self._rank = code, tracer, rank
        self._is_wrapping = False  # FSDP1 wraps the inner units from inside the outer one.

    def is_calling(self) -> bool:
        return self._tracer is None or (not self._is_wrapping and self._code.called_by_user(through=("torch",)))

    @contextmanager
    def wrapping(self, sharding: Sharding, module: Any) -> Iterator[None]:
        rank = self._rank
        if self._tracer is None:
            raise Unavailable("the job applies FSDP by itself, which diagnose follows only for its memory on the GPUs")
        if rank is None:
            raise Unavailable("the job applies FSDP by itself. Give the number of GPUs with --devices")
        rank.note_own(module, sharding)
        self._is_wrapping = True
        try:
            with rank.wrapping():
                quantized.lay_out_for_sharding(module)
                yield
        finally:
            self._is_wrapping = False


def install(hooks: Hooks, code: JobCode, tracer: Tracer | None, rank: Rank | None, fsdp: Any) -> None:
    """Offload is left out of the calls, since every tensor here is on the CPU already."""
    mesh = cache(lambda: dist.device_mesh.init_device_mesh("cpu", (dist.get_world_size(),)))
    job = _ByTheJob(code, tracer, rank)

    @hooks.wrap(fsdp.FullyShardedDataParallel, "__init__")
    def first_version(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        if not job.is_calling():
            original(self, *args, **kwargs)
            return
        given = dict(inspect.signature(original).bind(self, *args, **kwargs).arguments)
        offloads = bool(getattr(given.pop("cpu_offload", None), "offload_params", False))
        stage = _STAGES.get(getattr(given.get("sharding_strategy"), "name", ""), 3)
        with job.wrapping(_sharding("fsdp1", stage, given.get("mixed_precision"), offloads), given["module"]):
            shapes = {tuple(each.shape) for each in given["module"].parameters()}
            original(**given | {"device_id": torch.device("cpu"), "sync_module_states": False})
        if rank:
            rank.note_flat_shards(self, shapes)

    @hooks.wrap(fsdp, "fully_shard", optional=True)  # It lies there from torch 2.6.
    def second_version(original: Any, module: Any, **options: Any) -> Any:
        if tracer and not job.is_calling():
            with tracer.placing(True):  # The default mesh is that of this machine's accelerator.
                return original(module, **options | {"mesh": mesh()})
        offloads = isinstance(options.pop("offload_policy", None), fsdp.CPUOffloadPolicy)
        stage = 2 if options.get("reshard_after_forward") is False else 3
        whole = torch.nn.ModuleList(module) if isinstance(module, list) else module
        with job.wrapping(_sharding("fsdp2", stage, options.get("mp_policy"), offloads), whole):
            sharded = original(module, **options | {"mesh": options.get("mesh") or mesh()})
        if rank:
            rank.note_shards(whole)
        return sharded
