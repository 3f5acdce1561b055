"""Builds every transformers model without its weights: as a twin, at full shape, or weightless."""

import copy
import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
import transformers
from transformers import BitsAndBytesConfig, GenerationConfig, PretrainedConfig, PreTrainedModel

from diagnose.rehearsal.protocol import Fidelity
from diagnose.rehearsal.stage import Stage
from diagnose.rehearsal.standins import checkpoints, origins, twin
from diagnose.rehearsal.standins.weightless import Weightless, go_weightless
from diagnose.rehearsal.target import objections
from diagnose.rehearsal.target.checkpoints import Comparison
from diagnose.rehearsal.target.placing import judge_device

MAX_RANDOM_PARAMETERS = 200_000_000  # Beyond this, a full-shape model is weightless.
SPREADING_MAPS = ("auto", "balanced", "balanced_low_0", "sequential")
_IS_VERSION_5 = int(transformers.__version__.partition(".")[0]) >= 5
_DTYPE_NAME = "dtype" if hasattr(PretrainedConfig(), "dtype") else "torch_dtype"
_RANDOM_BLOCK = 65_537  # A prime, so that no two rows of a matrix come out equal.
_HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token")
_LOADING_OPTIONS = (
    *("adapter_kwargs", "adapter_name", "allow_all_kernels", "attn_implementation", "device_map", "device_mesh"),
    *("disable_mmap", "distributed_config", "from_flax", "from_tf", "fusion_config", "gguf_file", "kernel_config"),
    *("key_mapping", "low_cpu_mem_usage", "max_memory", "offload_buffers", "offload_folder", "offload_state_dict"),
    *("quantization_config", "state_dict", "tp_plan", "tp_size", "trust_remote_code", "use_kernels"),
    *("use_safetensors", "variant", "weights_only", "_commit_hash", "_fast_init", "_from_auto", "_from_pipeline"),
    *("kernels_mode", "mirror", "tqdm_class"),
)


def install(stage: Stage) -> None:
    wrap = stage.patches.wrap

    @wrap(PreTrainedModel, "__init__")
    def reshape(original: Any, self: Any, config: Any, *args: Any, **kwargs: Any) -> None:
        # Subclasses call this before they read the config, so changing it in place changes what they build.
        if isinstance(config, PretrainedConfig) and not stage.activity.builds_for_shapes:
            _choose_shape(stage, config)
        original(self, config, *args, **kwargs)

    @wrap(PreTrainedModel, "from_pretrained")
    def from_pretrained(original: Any, cls: Any, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        if stage.real or pretrained_model_name_or_path is None:
            return original(cls, pretrained_model_name_or_path, *args, **kwargs)
        name = str(pretrained_model_name_or_path)
        is_own = stage.evidence.model_shape != "weightless" and stage.shadow.was_written(f"{name}/model.safetensors")
        if is_own and "quantization_config" not in PretrainedConfig.get_config_dict(name)[0]:
            kwargs = {key: value for key, value in kwargs.items() if key not in ("device_map", "quantization_config")}
            return original(cls, name, *args, **kwargs)  # What the job saved, it gets back.
        return _without_weights(stage, cls, name, args, kwargs)

    @wrap(torch.Tensor, "normal_", "uniform_")
    def fill_quickly(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        """Drawing every number of a big tensor takes seconds, so one block of them is repeated."""
        drawn_whole = stage.real or stage.evidence.model_shape == "weightless" or self.is_meta
        if drawn_whole or self.numel() < 4 * _RANDOM_BLOCK or not self.is_contiguous():
            return original(self, *args, **kwargs)
        block, flat = original(self.new_empty(_RANDOM_BLOCK), *args, **kwargs), self.view(-1)
        whole = len(flat) - len(flat) % _RANDOM_BLOCK
        flat[:whole].view(-1, _RANDOM_BLOCK).copy_(block)
        flat[whole:] = block[: len(flat) - whole]
        return self

    @wrap(PreTrainedModel, "resize_token_embeddings")
    def resize(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        origin = origins.origin_of(self.get_input_embeddings())
        # Fitting a normal distribution to random embeddings takes long and tells nothing.
        embeddings = original(self, *args[:2], **kwargs | {"mean_resizing": False})
        for module in (self.get_input_embeddings(), self.get_output_embeddings()):
            if origin and module is not None:
                origins.mark(module, origin)
        return embeddings


def _choose_shape(stage: Stage, config: Any) -> None:
    evidence = stage.evidence
    if stage.shrinks and twin.shrink(config):
        evidence.model_shape = "twin"
    too_big = stage.request.fidelity is Fidelity.FULL and twin.estimated_parameters(config) > MAX_RANDOM_PARAMETERS
    if too_big and evidence.model_shape != "weightless":
        go_weightless(stage, Weightless())
        stage.patches.rebind()


def _without_weights(stage: Stage, cls: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    hub = {option: kwargs.pop(option) for option in _HUB_OPTIONS if option in kwargs}
    loading = {option: kwargs.pop(option) for option in _LOADING_OPTIONS if option in kwargs}
    dtype = kwargs.pop("dtype", None) or kwargs.pop("torch_dtype", None)
    kwargs.pop("torch_dtype", None)
    wants_report, generation = kwargs.pop("output_loading_info", False), kwargs.pop("generation_config", None)
    resizable, config = kwargs.pop("ignore_mismatched_sizes", False), kwargs.pop("config", None)
    if not _IS_VERSION_5 and (kwargs.get("load_in_4bit") or kwargs.get("load_in_8bit")):
        loading["quantization_config"], kwargs = BitsAndBytesConfig.from_dict({}, True, **kwargs)
    _judge_device_map(stage, loading.get("device_map"))
    if isinstance(config, PretrainedConfig):
        if stage.shrinks and twin.shrink(config):  # The job may size its own head by it.
            stage.evidence.model_shape = "twin"
        config = copy.deepcopy(config)
    else:
        config, kwargs = cls.config_class.from_pretrained(config or name, return_unused_kwargs=True, **hub, **kwargs)
    kwargs.pop("name_or_path", None)
    loading["quantization_config"] = vars(config).pop("quantization_config", None) or loading.get("quantization_config")
    config.name_or_path = name
    attention = loading.get("attn_implementation") or getattr(config, "_attn_implementation_internal", None)
    config._attn_implementation = loading["attn_implementation"] = attention
    tensors = functools.cache(lambda: checkpoints.tensors_in(name, hub, loading.get("variant")))
    dtype = _real_dtype(dtype, getattr(config, _DTYPE_NAME), tensors)
    stage.evidence.precision.has_half_weights |= dtype in (torch.float16, torch.bfloat16)
    dtype = _rehearsed_dtype(stage, dtype)

    def build(config: Any) -> Any:
        if args:
            return cls(config, *args, **kwargs).to(dtype)
        return cls._from_config(config, **{_DTYPE_NAME: dtype}, **kwargs)

    as_given = copy.deepcopy(config)
    model = build(config)
    if stage.activity.builds_for_shapes:
        return model
    stage.evidence.model_shape = stage.evidence.model_shape or "full"
    origins.mark_all(model, "pretrained")
    if stage.observes:
        comparison = Comparison(stage, model, resizable)
        comparison.run(build, as_given, tensors(), lambda: cls.config_class.from_pretrained(name, **hub))
    if model.can_generate():
        with suppress(OSError):
            model.generation_config = generation or GenerationConfig.from_pretrained(name, **hub)
    for callback in stage.on_load:
        callback(model, loading)
    if adapter := (loading.get("adapter_kwargs") or {}).get("_adapter_model_path"):
        model.load_adapter(adapter)
    report: dict[str, list[str]] = {"missing_keys": [], "unexpected_keys": [], "mismatched_keys": [], "error_msgs": []}
    return (model.eval(), report) if wants_report else model.eval()


def _judge_device_map(stage: Stage, device_map: Any) -> None:
    if device_map is None or stage.activity.builds_for_shapes:
        return
    if not _IS_VERSION_5 or not isinstance(device_map, str | int | torch.device):
        stage.activity.lacking.add("hf_device_map")  # Version 5 sets it only where there are several places.
    if isinstance(device_map, str) and device_map not in SPREADING_MAPS:
        try:
            torch.device(device_map)
        except RuntimeError:
            error = ValueError(f"`device_map` is {device_map!r}, which is neither a device nor a way to spread a model")
            objections.refuse(stage, "device", "device_map", error, device_map, SPREADING_MAPS)
    for place in device_map.values() if isinstance(device_map, dict) else [device_map]:
        judge_device(stage, place)


def _real_dtype(given: Any, declared: Any, tensors: Callable[[], dict[str, checkpoints.Saved]]) -> Any:
    given = given.get("") if isinstance(given, dict) else given
    if given == "auto" or (given is None and _IS_VERSION_5):  # Earlier versions load float32 by default.
        given = declared or next((each.dtype for each in tensors().values() if each.dtype), None)
    return getattr(torch, given) if isinstance(given, str) else given or torch.float32


def _rehearsed_dtype(stage: Stage, real: Any) -> Any:
    if stage.traces or stage.samples or stage.outlines:
        return real
    # Half precision is slow on a CPU and overflows with random weights. Code that relies on bfloat16 fails on
    # the twin, and then gets it at full shape.
    return torch.bfloat16 if real is torch.bfloat16 and not stage.shrinks else torch.float32
