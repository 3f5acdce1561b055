"""Moves what autograd keeps for the backward pass to RAM, and back when it is needed."""

import weakref
from collections import deque
from dataclasses import dataclass
from typing import Any

import torch

from diagnose.rehearsal.standins.device.tracer import Tracer

_TRL_SMALLEST, _TRL_IN_FLIGHT = 1024, 5  # From `OffloadActivations`.


@dataclass(eq=False)
class _InRam:
    tensor: Any


class Offload:
    """As torch's `save_on_cpu` does it: every tensor, at once."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._in_ram = 0

    def _count(self, change: int) -> None:
        self._in_ram += change
        self._tracer.trace.offloaded_activations = max(self._tracer.trace.offloaded_activations, self._in_ram)

    def pack(self, tensor: Any) -> Any:
        if not self._tracer.ledger.number(tensor):
            return tensor.detach()
        with self._tracer.placing(False):
            packed = _InRam(tensor.detach().clone())
        self._count(tensor.nbytes)
        weakref.finalize(packed, self._count, -tensor.nbytes)
        return packed

    def unpack(self, packed: Any) -> Any:
        if not isinstance(packed, _InRam):
            return packed
        with self._tracer.placing(True):
            return packed.tensor.clone()


class StreamedOffload(Offload, torch.autograd.graph.saved_tensors_hooks):  # type: ignore[misc]
    """As TRL does it. Weights stay, and so do the last few tensors while a second stream copies them."""

    def __init__(self, tracer: Tracer) -> None:
        Offload.__init__(self, tracer)
        torch.autograd.graph.saved_tensors_hooks.__init__(self, self.pack, self.unpack)
        self._leaving: deque[Any] = deque(maxlen=_TRL_IN_FLIGHT)
        self._returned: deque[list[Any]] = deque(maxlen=2)  # For the present node of the graph, and the one before.
        self._node: Any = None

    def pack(self, tensor: Any) -> Any:
        ledger = self._tracer.ledger
        number = ledger.number(tensor)
        is_weight = self._tracer.trace.allocations.category[number] == "weights"
        is_leaving = any(each is not None and ledger.number(each) == number for each in self._leaving)
        stays = is_weight or is_leaving or tensor.nbytes < _TRL_SMALLEST or 0 in tensor.stride()
        self._leaving.append(None if stays else tensor.detach())
        return tensor.detach() if stays else super().pack(tensor)

    def unpack(self, packed: Any) -> Any:
        if not isinstance(packed, _InRam):
            return packed
        self._leaving.clear()
        if (node := torch._C._current_autograd_node()) is not self._node or not self._returned:
            self._node = node
            self._returned.append([])
        self._returned[-1].append(super().unpack(packed))
        return self._returned[-1][-1]

    def __exit__(self, *raised: object) -> None:
        self._leaving.clear()
        self._returned.clear()
        self._node = None
        torch.autograd.graph.saved_tensors_hooks.__exit__(self, *raised)
