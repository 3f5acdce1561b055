"""Puts a model's weights where `from_pretrained` would: in RAM, on the device, or left in the checkpoint's files.

transformers maps a checkpoint into memory, and copies only the tensors that it has to convert or merge.
"""

import heapq
import math
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import torch
import transformers
from transformers import PretrainedConfig, PreTrainedModel
from transformers.utils.hub import convert_file_size_to_int

from diagnose.memory.host.record import Checkpoint
from diagnose.rehearsal.sampled.holdings import Holding, Holdings, Place
from diagnose.rehearsal.sampled.meter import Meter
from diagnose.rehearsal.sampled.moves import Moves
from diagnose.rehearsal.sampled.tensors import ModelTensors
from diagnose.rehearsal.stage import Stage
from diagnose.rehearsal.standins.arguments import GPU_OPTIMIZERS
from diagnose.rehearsal.standins.bitsandbytes import quantizable_layers, quantization_options
from diagnose.rehearsal.standins.checkpoints import Saved, tensors_in
from diagnose.rehearsal.standins.devices import names_accelerator
from diagnose.rehearsal.standins.models import SPREADING_MAPS

_IS_FIVE = int(transformers.__version__.partition(".")[0]) >= 5
_AT_ONCE = 4 if _IS_FIVE else 1  # The tensors that are converted at a time.
_FILLED = 0.9  # Of each memory, by an automatic device map.
_NOT_MAPPED = ("disable_mmap", "from_flax", "from_tf", "gguf_file")
_HUB_OPTIONS = ("cache_dir", "local_files_only", "revision", "subfolder", "token")
_GPU_ARGUMENTS = ("fp16", "bf16", "tf32", "deepspeed", "fsdp", "use_liger_kernel")


def _dtype_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def _stored_dtype(saved: Counter[Saved], name: str, hub: dict[str, Any]) -> str | None:
    """That of the checkpoint's largest tensor. Without the files at hand, its config may tell."""
    if largest := max((each for each in saved if each.dtype), key=lambda each: math.prod(each.shape), default=None):
        return _dtype_name(largest.dtype)
    try:
        config = PretrainedConfig.get_config_dict(name, **hub)[0]
    except OSError:  # The job gave a config of its own.
        return None
    parts = (config, config.get("text_config") or {})
    return next((str(part[key]) for part in parts for key in ("dtype", "torch_dtype") if part.get(key)), None)


def _as_stored(model: Any, saved: Counter[Saved], stored: str | None) -> Iterator[Any]:
    """The weights that need no converting. A checkpoint lacks a new head, and holds experts one by one."""
    left = saved.copy()
    for name, parameter in model.named_parameters():
        if saved:
            left[like := Saved(tuple(parameter.shape), parameter.dtype)] -= 1
            yield from [parameter] * (left[like] >= 0)
        elif _dtype_name(parameter.dtype) == stored and not (_IS_FIVE and "experts" in name and parameter.dim() == 3):
            yield parameter


class Weights:
    def __init__(self, stage: Stage) -> None:
        self.hub: dict[str, Any] = {}  # The options of the call that is running.
        self.is_sharded = stage.request.launch is not None and stage.request.launch.sharding.method != "ddp"
        self.is_distributed = stage.request.target is not None and (stage.request.target.count or 1) > 1
        self.passing = 0
        self._stage = stage
        self._meter: Meter = stage.shared(Meter)
        self._tensors: ModelTensors = stage.shared(ModelTensors)
        self._holdings: Holdings = self._tensors.holdings

    def place(self, model: Any, options: dict[str, Any]) -> None:
        holdings, name = self._holdings, model.config.name_or_path
        with self._meter.aside():
            saved = Counter(tensors_in(name, self.hub, options.get("variant")).values())
            stored = _stored_dtype(saved, name, self.hub)
        weights = self._tensors.weights_of(model)
        size = sum(each.size for each in weights)
        state = getattr(sys.modules.get("accelerate.state"), "PartialState", None)
        is_set_up = state is not None and bool(state._shared_state)
        self._meter.run.checkpoints.append(
            Checkpoint(self._stage.site(), size, _dtype_name(model.dtype), stored, is_set_up)
        )
        if not any(map(options.get, _NOT_MAPPED)):
            holdings.change(holdings.among(_as_stored(model, saved, stored)), place="mapped")
        quantization, device_map = quantization_options(options), options.get("device_map")
        if quantization or "flash" in str(options.get("attn_implementation")):
            self._tensors.asks_for_gpu()
        if quantization:
            self._pack(model, quantization)
        converted = {each.key for each in weights if each.place == "ram"}
        is_placed = quantization or (self._meter.run.sampling.loads_onto_gpu and not self.is_sharded)
        if device_map is None and self._tensors.has_gpu and is_placed:
            device_map = "cuda"
        if device_map in SPREADING_MAPS:
            self._fill(weights, options.get("max_memory") or {}, may_offload=not quantization)
        elif device_map is not None:
            for prefix, device in (device_map if isinstance(device_map, dict) else {"": device_map}).items():
                self._send(model, prefix, device)
        on_their_way = (each.size for each in weights if each.key in converted and each.place == "device")
        self.passing = sum(heapq.nlargest(_AT_ONCE, on_their_way))

    def _pack(self, model: Any, quantization: dict[str, Any]) -> None:
        bits = quantization.get("bits") or (4 if quantization.get("load_in_4bit") else 8)
        for layer in quantizable_layers(model, quantization):
            size = int(layer.weight.numel() * bits / 8)
            self._holdings.change(self._holdings.among([layer.weight]), place="ram", size=size)

    def _send(self, model: Any, prefix: str, device: Any) -> None:
        is_gpu = names_accelerator(device) and self._tensors.asks_for_gpu()
        # A library's own device, such as accelerate's, is the CPU here.
        is_gpu |= isinstance(device, torch.device) and self._stage.shared(Moves).is_target(device)
        if is_gpu or device == "disk":
            named = (each for name, each in model.named_parameters() if f"{name}.".startswith(prefix and f"{prefix}."))
            self._holdings.change(self._holdings.among(named), place="device" if is_gpu else "disk")

    def _fill(self, weights: list[Holding], limits: Mapping[Any, Any], may_offload: bool) -> None:
        """An automatic map fills the GPUs, then the free RAM, and leaves the rest on disk."""
        target, meter = self._stage.request.target, self._meter
        given = {key: convert_file_size_to_int(size) for key, size in limits.items()}
        device = sum(size for key, size in given.items() if key not in ("cpu", "disk")) or math.inf
        if target and target.memory and device == math.inf:
            device = _FILLED * target.memory * (target.count or 1)
        free = _FILLED * (meter.run.sampling.ram - meter.current.peak)
        device *= 1 if may_offload else math.inf
        rooms: list[tuple[Place | None, float]] = [("device", device)] * self._tensors.has_gpu
        rooms += [(None, given.get("cpu", free)), ("disk", math.inf)]
        used = 0
        for holding in weights:
            while (used := used + holding.size) > rooms[0][1]:
                used, rooms = 0, rooms[1:]
            self._holdings.change([holding], place=rooms[0][0] or holding.place)


def install(stage: Stage) -> None:
    weights: Weights = stage.shared(Weights)
    moves: Moves = stage.shared(Moves)
    tensors: ModelTensors = stage.shared(ModelTensors)
    wrap = stage.patches.wrap
    stage.on_load.append(weights.place)

    @wrap(PreTrainedModel, "from_pretrained")
    def from_pretrained(original: Any, *args: Any, **kwargs: Any) -> Any:
        weights.hub = {name: kwargs[name] for name in _HUB_OPTIONS if name in kwargs}
        with tensors.holdings.paused():
            model = original(*args, **kwargs)
        tensors.holdings.note(weights.passing)
        return model

    @wrap(transformers.TrainingArguments, "__post_init__")
    def read_arguments(original: Any, self: Any) -> None:
        moves.stays_on_cpu = bool(self.use_cpu)
        weights.is_sharded |= bool(self.deepspeed or self.fsdp)
        has_gpu_optimizer = any(part in str(self.optim).lower() for part in GPU_OPTIMIZERS)
        if not self.use_cpu and (has_gpu_optimizer or any(map(vars(self).get, _GPU_ARGUMENTS))):
            tensors.asks_for_gpu()
        original(self)

    def as_trl_on_a_gpu(original: Any, *args: Any, **kwargs: Any) -> Any:
        """It gives a model that it loads by name a device map, unless there are several ranks."""
        is_cuda = tensors.has_gpu and (stage.request.target is None or stage.request.target.kind == "cuda")
        placed = {"device_map": "auto"} if is_cuda and not (weights.is_distributed or moves.stays_on_cpu) else {}
        return original(*args, **placed | kwargs)

    def as_pipeline_on_a_gpu(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        """It moves its model only if that seems to be elsewhere."""
        original(self, *args, **kwargs)
        if kwargs.get("device") not in ("cpu", -1):
            moves.move_module(self.model, self.device)

    def patch_trl(module: Any) -> None:
        wrap(module, "create_model_from_path")(as_trl_on_a_gpu)
        stage.patches.rebind()

    stage.patches.when_imported("trl.trainer.utils", patch_trl)
    stage.patches.when_imported(
        "transformers.pipelines.base", lambda module: wrap(module.Pipeline, "__init__")(as_pipeline_on_a_gpu)
    )
