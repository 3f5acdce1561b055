"""accelerate: its mixed precision and its other processes, which it leaves out on a CPU."""

import os
from typing import Any

import accelerate.utils.memory
import torch
from accelerate import Accelerator, PartialState

from diagnose.rehearsal.adapters.accelerate import sharding
from diagnose.rehearsal.core import Hooks
from diagnose.rehearsal.extension import Rehearsal
from diagnose.rehearsal.standins.device.tracer import Tracer

_TELL_OF_OTHERS = ("LOCAL_RANK", "WORLD_SIZE", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE")


def _as_lone_process(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
    """The job may set these variables itself, and they would start accelerate's mode for several CPUs."""
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name in _TELL_OF_OTHERS}
    try:
        original(self, *args, **kwargs)
    finally:
        os.environ.update(hidden)


def _trace(hooks: Hooks, device: Tracer, micro_batches: int) -> None:
    @hooks.wrap(Accelerator, "_do_sync")
    def sync_early(original: Any, self: Any) -> None:
        original(self)
        device.workload.accumulation = self.gradient_accumulation_steps
        if self.step % micro_batches == 0:
            self.gradient_state._set_sync_gradients(True)

    @hooks.wrap(Accelerator, "prepare_data_loader")
    def share_out(original: Any, *args: Any, **kwargs: Any) -> Any:
        device.workload.reads_for_all_ranks = True
        return original(*args, **kwargs)

    @hooks.wrap(accelerate.utils.memory, "clear_device_cache")
    def clear(original: Any, *args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs)
        device.ledger.empty_cache()


def install(hooks: Hooks, rehearsal: Rehearsal) -> None:
    device, rank, target = rehearsal.device, rehearsal.rank, rehearsal.request.target
    kind, precision = target.kind if target else "cuda", rehearsal.evidence.precision

    def initialise(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        if rank:
            kwargs |= sharding.from_launcher(rank, kwargs, is_the_jobs=rehearsal.code.called_by_user())
        original(self, *args, **kwargs)
        if self.mixed_precision == "fp16" and kind in ("cuda", "mps"):  # On a CPU it is ignored.
            precision.is_mixed = precision.scales_loss = True
            if device:
                self.native_amp, self.scaler = True, torch.amp.GradScaler(kind)
        if rank:
            sharding.configure(rank, self)

    with hooks.giving("devices"):
        hooks.wrap(Accelerator, "__init__")(initialise)
        hooks.wrap(PartialState, "__init__")(_as_lone_process)
        if device:
            _trace(hooks, device, rehearsal.mode.micro_batches)
        if rank:
            sharding.install(hooks, rank)
