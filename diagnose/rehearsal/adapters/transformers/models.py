"""Builds every transformers model without its weights: as a twin, at full shape, or weightless."""

import copy
import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from transformers import BitsAndBytesConfig, GenerationConfig, PretrainedConfig, PreTrainedModel
from transformers.utils.hub import convert_file_size_to_int

from diagnose.records.evidence import Evidence
from diagnose.rehearsal.adapters.transformers import checkpoints, twin
from diagnose.rehearsal.adapters.transformers.checkpoints import IS_VERSION_5
from diagnose.rehearsal.adapters.transformers.comparison import Comparison, ShapesOnly
from diagnose.rehearsal.adapters.transformers.pretrained import load_by_name
from diagnose.rehearsal.core import Events, Hooks, JobCode, Judge, Mode, origins
from diagnose.rehearsal.core.models import SPREADING_MAPS
from diagnose.rehearsal.core.tensors import HALF
from diagnose.rehearsal.events import ModelLoaded, ModelLoading
from diagnose.rehearsal.standins.weightless import Weightless

MAX_RANDOM_PARAMETERS = 200_000_000  # Beyond this, a full-shape model is weightless.
_DTYPE_NAME = "dtype" if hasattr(PretrainedConfig(), "dtype") else "torch_dtype"
_HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token")
_LOADING_OPTIONS = (
    *("adapter_kwargs", "adapter_name", "allow_all_kernels", "attn_implementation", "device_map", "device_mesh"),
    *("disable_mmap", "distributed_config", "from_flax", "from_tf", "fusion_config", "gguf_file", "kernel_config"),
    *("key_mapping", "low_cpu_mem_usage", "max_memory", "offload_buffers", "offload_folder", "offload_state_dict"),
    *("quantization_config", "state_dict", "tp_plan", "tp_size", "trust_remote_code", "use_kernels"),
    *("use_safetensors", "variant", "weights_only", "_commit_hash", "_fast_init", "_from_auto", "_from_pipeline"),
    *("kernels_mode", "mirror", "tqdm_class"),
)


def _real_dtype(given: Any, declared: Any, tensors: Callable[[], dict[str, checkpoints.Saved]]) -> Any:
    given = given.get("") if isinstance(given, dict) else given
    if given == "auto" or (given is None and IS_VERSION_5):  # Earlier versions load float32 by default.
        given = declared or next((each.dtype for each in tensors().values() if each.dtype), None)
    return getattr(torch, given) if isinstance(given, str) else given or torch.float32


def _resize(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
    origin = origins.origin_of(self.get_input_embeddings())
    # Fitting a normal distribution to random embeddings takes long and tells nothing.
    embeddings = original(self, *args[:2], **kwargs | {"mean_resizing": False})
    for module in (self.get_input_embeddings(), self.get_output_embeddings()):
        if origin and module is not None:
            origins.mark(module, origin)
    return embeddings


def _pipe(original: Any, pipeline: Any, *args: Any, **kwargs: Any) -> None:
    """It moves its model only if that seems to be elsewhere."""
    original(pipeline, *args, **kwargs)
    if kwargs.get("device") not in ("cpu", -1):
        torch.nn.Module.to(pipeline.model, pipeline.device)


class Models:
    def __init__(self, mode: Mode, evidence: Evidence, code: JobCode, events: Events, judge: Judge) -> None:
        self._mode, self._evidence, self._files, self._events, self._judge = mode, evidence, code.files, events, judge

    def install(self, hooks: Hooks) -> None:
        hooks.wrap(PreTrainedModel, "__init__")(self._reshape)
        hooks.wrap(PreTrainedModel, "resize_token_embeddings")(_resize)
        hooks.when_imported(
            "transformers.pipelines.base", lambda module: hooks.wrap(module.Pipeline, "__init__")(_pipe)
        )

        @hooks.wrap(PreTrainedModel, "from_pretrained")
        def from_pretrained(original: Any, /, *args: Any, **kwargs: Any) -> Any:
            with self._events.during(ModelLoading()):
                return load_by_name(
                    self._files, self._evidence, functools.partial(self._load, original), *args, **kwargs
                )

    def _reshape(self, original: Any, model: Any, /, config: Any, *args: Any, **kwargs: Any) -> None:
        """Subclasses call this before they read the config, so changing it in place changes what they build."""
        if isinstance(config, PretrainedConfig) and not self._events.current(ShapesOnly):
            if self._mode.shrinks_models:
                self._evidence.model_shape = "twin" if twin.shrink(config) else self._evidence.model_shape
            elif self._mode.weights == "random" and twin.estimated_parameters(config) > MAX_RANDOM_PARAMETERS:
                (Weightless.in_force or Weightless()).begin(self._evidence)
        original(model, config, *args, **kwargs)

    def _load(self, original: Any, cls: Any, path: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self._mode.weights == "real" or path is None:
            return original(cls, path, *args, **kwargs)
        is_own = not Weightless.in_force and self._files.shadow.was_written(f"{path}/model.safetensors")
        if is_own and "quantization_config" not in PretrainedConfig.get_config_dict(str(path))[0]:
            kwargs = {key: value for key, value in kwargs.items() if key not in ("device_map", "quantization_config")}
            return original(cls, str(path), *args, **kwargs)  # What the job saved, it gets back.
        return self._without_weights(cls, str(path), args, kwargs)

    def _without_weights(self, cls: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        hub = {option: kwargs.pop(option) for option in _HUB_OPTIONS if option in kwargs}
        loading = {option: kwargs.pop(option) for option in _LOADING_OPTIONS if option in kwargs}
        dtype = kwargs.pop("dtype", None) or kwargs.pop("torch_dtype", None)
        kwargs.pop("torch_dtype", None)
        wants_report, generation = kwargs.pop("output_loading_info", False), kwargs.pop("generation_config", None)
        resizable, config = kwargs.pop("ignore_mismatched_sizes", False), kwargs.pop("config", None)
        if not IS_VERSION_5 and (kwargs.get("load_in_4bit") or kwargs.get("load_in_8bit")):
            loading["quantization_config"], kwargs = BitsAndBytesConfig.from_dict({}, True, **kwargs)
        self._judge_device_map(loading.get("device_map"))
        if isinstance(config, PretrainedConfig):
            if self._mode.shrinks_models and twin.shrink(config):  # The job may size its own head by it.
                self._evidence.model_shape = "twin"
            config = copy.deepcopy(config)
        else:
            config, kwargs = cls.config_class.from_pretrained(
                config or name, return_unused_kwargs=True, **hub, **kwargs
            )
        kwargs.pop("name_or_path", None)
        loading["quantization_config"] = vars(config).pop("quantization_config", None) or loading.get(
            "quantization_config"
        )
        config.name_or_path = name
        attention = loading.get("attn_implementation") or getattr(config, "_attn_implementation_internal", None)
        config._attn_implementation = loading["attn_implementation"] = attention
        tensors = functools.cache(lambda: checkpoints.saved_tensors(name, hub, loading.get("variant")))
        dtype = _real_dtype(dtype, getattr(config, _DTYPE_NAME), tensors)
        self._evidence.precision.has_half_weights |= dtype in HALF
        real_dtype, dtype = dtype, self._rehearsed_dtype(dtype)

        def build(config: Any) -> Any:
            if args:
                return cls(config, *args, **kwargs).to(dtype)
            return cls._from_config(config, **{_DTYPE_NAME: dtype}, **kwargs)

        as_given = copy.deepcopy(config)
        model = build(config)
        if self._events.current(ShapesOnly):
            return model
        self._evidence.model_shape = self._evidence.model_shape or "full"
        origins.mark_all(model, "pretrained")
        if self._mode.judges_target:
            may_be_twin = self._mode.shrinks_models and self._evidence.model_shape != "full"
            comparison = Comparison(self._events, self._judge, model, resizable, may_be_twin)
            comparison.run(build, as_given, tensors(), lambda: cls.config_class.from_pretrained(name, **hub))
        if model.can_generate():
            with suppress(OSError):
                model.generation_config = generation or GenerationConfig.from_pretrained(name, **hub)
        loading["max_memory"] = {
            key: convert_file_size_to_int(size) for key, size in (loading.get("max_memory") or {}).items()
        }
        self._events.announce(
            ModelLoaded(model, loading, lambda: checkpoints.stored_weights(model, name, hub, loading), real_dtype)
        )
        if adapter := (loading.get("adapter_kwargs") or {}).get("_adapter_model_path"):
            model.load_adapter(adapter)
        report: dict[str, list[str]] = {
            "missing_keys": [],
            "unexpected_keys": [],
            "mismatched_keys": [],
            "error_msgs": [],
        }
        return (model.eval(), report) if wants_report else model.eval()

    def _judge_device_map(self, device_map: Any) -> None:
        if device_map is None or self._events.current(ShapesOnly):
            return
        if not IS_VERSION_5 or not isinstance(device_map, str | int | torch.device):
            self._judge.lacks("hf_device_map")  # Version 5 sets it only where there are several places.
        if isinstance(device_map, str) and device_map not in SPREADING_MAPS:
            try:
                torch.device(device_map)
            except RuntimeError:
                error = ValueError(
                    f"`device_map` is {device_map!r}, which is neither a device nor a way to spread a model"
                )
                self._judge.refuse("device", "device_map", error, device_map, SPREADING_MAPS)
        for place in device_map.values() if isinstance(device_map, dict) else [device_map]:
            self._judge.device(place)

    def _rehearsed_dtype(self, real: Any) -> Any:
        if self._mode.weights == "none":
            return real
        # Half precision is slow on a CPU and overflows with random weights. Code that relies on bfloat16 fails on
        # the twin, and then gets it at full shape.
        return torch.bfloat16 if real is torch.bfloat16 and not self._mode.shrinks_models else torch.float32
