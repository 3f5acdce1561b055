"""Makes the device one of several: how the job is sharded, and what then lies elsewhere."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch

from diagnose.jobs import sharding_files
from diagnose.records.sharding import Launch, Ranks, Sharding
from diagnose.rehearsal.core import Events, JobCode, Unavailable
from diagnose.rehearsal.core.models import counts_of, parameters_of
from diagnose.rehearsal.events import OptimizerStepped, Placing
from diagnose.rehearsal.standins.device.tracer import Tracer

_ONE_OF = "this is one of"


def join_group(size: int, device: Tracer | None) -> None:
    """A process group that exchanges nothing. The job and a library may both ask for it."""
    from torch.testing._internal.distributed import fake_pg  # noqa: F401 - the import registers the backend.

    if device:
        device.is_one_rank = True
    if not torch.distributed.is_initialized():
        torch.distributed.init_process_group("fake", rank=0, world_size=size, store=torch.distributed.HashStore())


class Rank:
    def __init__(self, device: Tracer, launch: Launch | None, code: JobCode, events: Events) -> None:
        self.device = device
        self.count = device.target.count or 1
        self.launch = launch or Launch()
        self.sharding = self.launch.sharding
        self.elsewhere: set[int] = set()  # Allocations that are in RAM, or that a formula stands for.
        self.divides_layers = False  # The model was loaded for tensor parallelism.
        self._code, self._events = code, events
        self._origin: dict[str, Any] = {"origin": "launcher"} if self.is_sharded else {}
        events.on(OptimizerStepped, self._after_step)

    @property
    def is_sharded(self) -> bool:
        return self.sharding.method != "ddp"

    @property
    def is_fsdp(self) -> bool:
        return self.sharding.method.startswith("fsdp")

    @property
    def is_quantized(self) -> bool:
        return any(each.quantized for each in self.device.trace.models)

    def _read(self, setting: Any) -> tuple[Mapping[str, Any], str | None]:
        """A dict, JSON text or a path. Also gives the path if a fix may edit that file."""
        if not isinstance(setting, str | os.PathLike):
            return setting or {}, None
        if os.fspath(setting).lstrip().startswith("{"):
            return json.loads(os.fspath(setting)), None
        return self._code.files.read_json(self._code.files.located(setting))

    def read_arguments(self, written: Mapping[str, Any], default_fsdp: int) -> None:
        try:
            if written.get("deepspeed"):
                values, file = self._read(written["deepspeed"])
                sharding = sharding_files.from_deepspeed(values)
            elif written.get("fsdp"):
                values, file = self._read(written.get("fsdp_config"))
                sharding = sharding_files.from_fsdp_arguments(written["fsdp"], values, default_fsdp)
            else:
                return
        except ValueError as error:
            raise Unavailable(f"the job's DeepSpeed or FSDP config cannot be read: {error}. Correct it") from None
        self.sharding, self._origin = sharding, {"origin": "arguments", "file": file}

    def join(self) -> None:
        join_group(self.count // self.launch.machines if self.sharding.within_machine else self.count, self.device)

    def note(self, model: Any, is_mixed: bool) -> Ranks | None:
        """The first model that trains is the one that is described. Its sharding is traced from here on."""
        device, trace, sharding = self.device, self.device.trace, self.sharding
        if next(model.parameters(), None) is None:
            return None
        if self.divides_layers and self.is_sharded:
            raise Unavailable(f"tensor parallelism together with {sharding} cannot be traced. Check one of them")
        if self.divides_layers:
            others = tuple(each for each in sharding.unmodelled if "tp_size" not in each)
            self.sharding = sharding = replace(sharding, divides_layers=True, unmodelled=others)
        is_mixed |= bool(sharding.precision)
        ranks = Ranks(sharding, counts_of(model), self.launch.machines, self._code.site(), is_mixed, **self._origin)
        trace.ranks = trace.ranks or ranks
        trace.unmodelled[:] = [each for each in trace.unmodelled if each not in ("`deepspeed`", "`fsdp`")]
        if self.count > 1 or self.is_sharded:
            device.assume(f"{_ONE_OF} {self.count} ranks under {sharding}")
        for feature in sharding.unmodelled:
            device.cannot_model(feature)
        if sharding.method == "zero" and self.is_quantized:
            device.cannot_model("ZeRO's sharding of quantized weights")
        return ranks

    def note_own(self, module: Any, sharding: Sharding) -> None:
        """The job shards its blocks and then the whole, so the largest module that it names is the model."""
        trace = self.device.trace
        if next(module.parameters(), None) is not None:
            known, trace.ranks, self.sharding, self._origin = trace.ranks, None, sharding, {}
            trace.assumptions[:] = [each for each in trace.assumptions if not each.startswith(_ONE_OF)]
            if (ranks := self.note(module, is_mixed=False)) and known and known.counts.total > ranks.counts.total:
                trace.ranks = known

    @contextmanager
    def wrapping(self, on_device: bool | None = True) -> Iterator[None]:
        with self._events.during(Placing()), self.device.placing(on_device):
            yield

    def note_shards(self, model: Any) -> None:
        if self.sharding.offloads:
            self.elsewhere.update(map(self.device.ledger.number, model.parameters()))
            self.device.assume("offload takes the shards, their gradients and the optimizer off the GPU entirely")

    def note_flat_shards(self, model: Any, shapes: set[tuple[int, ...]]) -> None:
        """FSDP1 flattens the weights, which had these shapes. A gradient must not pass for an activation."""
        for unit in model.fsdp_modules(model):
            if (flat := unit._flat_param) is not None:
                shapes = shapes | {tuple(flat._unpadded_unsharded_size), *((size,) for size in flat._numels)}
        self.device.weight_shapes |= shapes | {shape[::-1] for shape in shapes}
        self.note_shards(model)

    def _after_step(self, step: OptimizerStepped) -> None:
        name = type(step.optimizer).__name__
        if self.sharding.method == "zero" and "Adam" not in name:
            self.device.cannot_model(f"ZeRO with {name}, in whose place AdamW was counted")
        if not self.sharding.is_traced:
            gradients = (each.grad for each in parameters_of(step.optimizer))
            self.elsewhere.update(self.device.ledger.number(each) for each in gradients if each is not None)

    def finish(self) -> None:
        """Once each allocation has its category."""
        columns, sharding = self.device.trace.allocations, self.sharding
        if not sharding.is_traced:
            replaced = ("optimizer", "gradients") if sharding.method == "zero" else ("optimizer",)
            for number, (operation, _, _) in enumerate(self.device.ledger.origins):
                if number in self.elsewhere or (columns.category[number] in replaced and operation != "zero"):
                    columns.size[number] = 0
