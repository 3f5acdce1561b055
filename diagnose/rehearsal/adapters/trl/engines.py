"""Stands in for what generates completions outside the model: vLLM, or transformers' continuous batching."""

from typing import Any

from diagnose.records.sizes import format_size
from diagnose.rehearsal.core import Judge
from diagnose.rehearsal.standins.device.tracer import Tracer


class Engine:
    """Beside the training, vLLM takes a fixed share of the GPU, whatever it generates."""

    def __init__(self, trainer: Any, judge: Judge, device: Tracer | None) -> None:
        args, self._device = trainer.args, device
        self._while_generating = 0  # Bytes.
        if args.use_vllm:
            judge.needs_package("vllm", "`use_vllm`")
            judge.lacks("vllm_generation")
        if device is None:
            return
        device.assume("every generation runs to its length limit")
        if not args.use_vllm:
            device.cannot_trace("the cache of `use_transformers_continuous_batching`")
        elif args.vllm_mode == "server":
            device.assume("vLLM's server runs on another device")
        elif device.target.memory:
            self._colocate(device, trainer, int(args.vllm_gpu_memory_utilization * device.target.memory))

    def _colocate(self, device: Tracer, trainer: Any, share: int) -> None:
        args = trainer.args
        # vLLM loads a float32 checkpoint in half precision.
        weights = sum(each.untyped_storage().nbytes() * 2 // max(each.element_size(), 2) for each in _weights(trainer))
        if weights // args.vllm_tensor_parallel_size > share:
            device.cannot_trace(
                f"vLLM's copy of the weights, which `vllm_gpu_memory_utilization` leaves only {format_size(share)}"
            )
        if args.vllm_enable_sleep_mode:
            device.assume(f"vLLM takes {format_size(share)} while it generates, and nothing while it sleeps")
            self._while_generating = share
        else:
            device.assume(f"vLLM holds {format_size(share)}, as `vllm_gpu_memory_utilization` says")
            with device.ledger.making("engine"):
                device.ledger.add(share)

    def generate(self) -> None:
        if self._device and self._while_generating:
            ledger = self._device.ledger
            ledger.empty_cache()
            with ledger.making("engine"):
                ledger.remove(ledger.add(self._while_generating))
            ledger.empty_cache()


def _weights(trainer: Any) -> list[Any]:
    return [getattr(each, "_local_tensor", each) for each in trainer.model.parameters()]
