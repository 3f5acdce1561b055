"""Puts a model's weights where loading would: in RAM, on the device, or left in the checkpoint's files."""

import heapq
import math
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from diagnose.memory.host.record import Checkpoint
from diagnose.records.sharding import Launch
from diagnose.rehearsal import events as on
from diagnose.rehearsal.core import Events, JobCode
from diagnose.rehearsal.core.models import SPREADING_MAPS
from diagnose.rehearsal.core.tensors import dtype_name, names_accelerator
from diagnose.rehearsal.recorders.host.holdings import Holding, Residence
from diagnose.rehearsal.recorders.host.moves import Moves
from diagnose.rehearsal.recorders.host.tensors import ModelTensors
from diagnose.rehearsal.standins.quantization import quantizable_layers, quantization_options

_FILLED = 0.9  # Of each memory, by an automatic device map.


class Weights:
    def __init__(
        self, launch: Launch | None, code: JobCode, events: Events, moves: Moves, tensors: ModelTensors
    ) -> None:
        self._is_sharded = launch is not None and launch.sharding.method != "ddp"
        self._passing = 0
        self._code, self._events, self._moves, self._tensors = code, events, moves, tensors
        self._meter, self._holdings = tensors.meter, tensors.holdings
        events.on(on.DeviceChosen, lambda chosen: setattr(self, "_is_sharded", self._is_sharded or chosen.is_sharded))
        events.on(on.ModelLoading, self._loading)
        events.on(on.ModelLoaded, self._place)

    def _loading(self, _: on.ModelLoading) -> Iterator[None]:
        with self._holdings.paused():
            yield
        self._holdings.note(self._passing)

    def _is_spread_by_library(self) -> bool:
        target = self._tensors.target
        is_one_gpu = self._tensors.has_gpu and (target is None or (target.kind == "cuda" and (target.count or 1) == 1))
        return is_one_gpu and not self._moves.stays_on_cpu and self._events.current(on.LibraryLoads) is not None

    def _place(self, loaded: on.ModelLoaded) -> None:
        holdings, model, options = self._holdings, loaded.model, loaded.options
        with self._events.during(on.Aside()):
            stored = loaded.stored()
        weights = self._tensors.weights_of(model)
        size = sum(each.size for each in weights)
        state = getattr(sys.modules.get("accelerate.state"), "PartialState", None)
        is_set_up = state is not None and bool(state._shared_state)
        self._meter.run.checkpoints.append(
            Checkpoint(self._code.site(), size, dtype_name(model.dtype), stored.dtype, is_set_up)
        )
        holdings.change(holdings.among(stored.unconverted), place="mapped")
        quantization = quantization_options(options)
        device_map = "auto" if self._is_spread_by_library() else options.get("device_map")
        if quantization or "flash" in str(options.get("attn_implementation")):
            self._tensors.asks_for_gpu()
        if quantization:
            self._pack(model, quantization)
        converted = {each.key for each in weights if each.place == "ram"}
        is_placed = quantization or (self._meter.run.sampling.loads_onto_gpu and not self._is_sharded)
        if device_map is None and self._tensors.has_gpu and is_placed:
            device_map = "cuda"
        if device_map in SPREADING_MAPS:
            self._fill(weights, options.get("max_memory") or {}, may_offload=not quantization)
        elif device_map is not None:
            for prefix, device in (device_map if isinstance(device_map, dict) else {"": device_map}).items():
                self._send(model, prefix, device)
        on_their_way = (each.size for each in weights if each.key in converted and each.place == "device")
        self._passing = sum(heapq.nlargest(stored.converted_at_once, on_their_way))

    def _pack(self, model: Any, quantization: dict[str, Any]) -> None:
        bits = quantization.get("bits") or (4 if quantization.get("load_in_4bit") else 8)
        for layer in quantizable_layers(model, quantization):
            size = int(layer.weight.numel() * bits / 8)
            self._holdings.change(self._holdings.among([layer.weight]), place="ram", size=size)

    def _send(self, model: Any, prefix: str, device: Any) -> None:
        # A library's own device, such as accelerate's, is the CPU here.
        is_gpu = self._moves.is_device(
            on.Place(device, names_accelerator(device), not isinstance(device, torch.device))
        )
        if is_gpu or device == "disk":
            named = (each for name, each in model.named_parameters() if f"{name}.".startswith(prefix and f"{prefix}."))
            self._holdings.change(self._holdings.among(named), place="device" if is_gpu else "disk")

    def _fill(self, weights: list[Holding], given: Mapping[Any, int], may_offload: bool) -> None:
        """An automatic map fills the GPUs, then the free RAM, and leaves the rest on disk."""
        target, meter = self._tensors.target, self._meter
        device = sum(size for key, size in given.items() if key not in ("cpu", "disk")) or math.inf
        if target and target.memory and device == math.inf:
            device = _FILLED * target.memory * (target.count or 1)
        free = _FILLED * (meter.run.sampling.ram - meter.current.peak)
        device *= 1 if may_offload else math.inf
        rooms: list[tuple[Residence | None, float]] = [("device", device)] * self._tensors.has_gpu
        rooms += [(None, given.get("cpu", free)), ("disk", math.inf)]
        used = 0
        for holding in weights:
            while (used := used + holding.size) > rooms[0][1]:
                used, rooms = 0, rooms[1:]
            self._holdings.change([holding], place=rooms[0][0] or holding.place)
