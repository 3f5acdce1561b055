"""Follows tensors to the device and back, although all of them say that they are on the CPU."""

import sys
from collections.abc import Iterator
from contextlib import nullcontext

import torch

from diagnose.rehearsal.core import Events
from diagnose.rehearsal.events import Creation, ModuleMove, Place, TensorMove
from diagnose.rehearsal.recorders.device.sections import Sections


class Moves:
    def __init__(self, events: Events, sections: Sections) -> None:
        self._sections, self._tracer, self._ledger = sections, sections.tracer, sections.tracer.ledger
        self._module_goes: bool | None = None
        events.on(Creation, self._create)
        events.on(TensorMove, self._move_tensor)
        events.on(ModuleMove, self._move_module)

    def _destination(self, place: Place) -> bool | None:
        """True for the device, False for the host, and None if that is no move."""
        given = place.given
        if isinstance(given, torch.Tensor):
            return self._ledger.number(given) > 0 or None
        if place.is_accelerator or place.is_jobs_cpu or (isinstance(given, str) and given == "cpu"):
            return place.is_accelerator
        if not isinstance(given, torch.device) or given.type != "cpu" or self._tracer.stays_on_host:
            return None
        # This is what `tensor.device` says here of a tensor on the device, and so does accelerate.
        state = getattr(sys.modules.get("accelerate.state"), "PartialState", None)
        return self._tracer.in_use or (state is not None and given is state._shared_state.get("device")) or None

    def _create(self, creation: Creation) -> Iterator[None]:
        goes = self._destination(creation.place)
        with self._tracer.placing(self._tracer.on_device if goes is None else goes):
            yield
        if goes and isinstance(creation.output, torch.Tensor) and torch._C._has_storage(creation.output):
            self._ledger.record(creation.output, "tensor")  # `torch.tensor` allocates past the dispatcher.

    def _move_tensor(self, move: TensorMove) -> Iterator[None]:
        goes = self._destination(move.place) if self._module_goes is None else self._module_goes
        has_memory = torch._C._has_storage(move.tensor) and not move.tensor.is_meta
        if goes is not None and has_memory and goes != (self._ledger.number(move.tensor) > 0):
            move.copies = True
            with self._tracer.placing(goes):
                yield

    def _move_module(self, move: ModuleMove) -> Iterator[None]:
        goes, first = self._destination(move.place), next(move.module.parameters(), None)
        before, self._module_goes = self._module_goes, goes
        is_loading = goes and first is not None and not self._ledger.number(first)
        with self._ledger.making("weights"), self._sections.lasting("loading", move) if is_loading else nullcontext():
            yield
        self._module_goes = before
