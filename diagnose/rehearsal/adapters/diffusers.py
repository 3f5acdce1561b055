"""diffusers: models are built without their weights, and a pipeline takes few denoising steps."""

import inspect
from typing import Any

import torch
from diffusers import ConfigMixin, DiffusionPipeline, ModelMixin

from diagnose.rehearsal.core import Hooks, needing, origins
from diagnose.rehearsal.core.tensors import HALF
from diagnose.rehearsal.extension import Rehearsal

_HUB_OPTIONS = ("cache_dir", "local_files_only", "revision", "subfolder", "token")
_DENOISING_STEPS = 2


def _load_without_weights(hooks: Hooks, rehearsal: Rehearsal) -> None:
    evidence, files = rehearsal.evidence, rehearsal.code.files

    def by_name(original: Any, cls: Any, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        with needing("model", pretrained_model_name_or_path):
            return original(cls, files.located(pretrained_model_name_or_path), *args, **kwargs)

    hooks.wrap(ConfigMixin, "load_config")(by_name)
    hooks.wrap(DiffusionPipeline, "from_pretrained")(by_name)

    @hooks.wrap(ModelMixin, "from_pretrained")
    def from_pretrained(_: Any, cls: Any, pretrained_model_name_or_path: Any, **kwargs: Any) -> Any:
        hub = {name: kwargs[name] for name in _HUB_OPTIONS if name in kwargs}
        fields = inspect.signature(cls.__init__).parameters
        config = cls.load_config(pretrained_model_name_or_path, **hub)
        model = cls.from_config(config, **{name: value for name, value in kwargs.items() if name in fields})
        dtype = kwargs.get("dtype") or kwargs.get("torch_dtype")
        evidence.precision.has_half_weights |= dtype in HALF
        if dtype and rehearsal.mode.weights == "none":  # Half precision is slow on a CPU.
            torch.nn.Module.to(model, dtype)
        if kwargs.get("quantization_config") and rehearsal.device:
            rehearsal.device.cannot_model("the quantization of a diffusers model")
        origins.mark_all(model, "pretrained")
        evidence.model_shape = evidence.model_shape or "full"
        return model.eval()


def _cut_pipelines(hooks: Hooks, rehearsal: Rehearsal) -> None:
    hooked: set[type] = set()

    def few_steps(original: Any, *args: Any, **kwargs: Any) -> Any:
        bound = inspect.signature(original).bind(*args, **kwargs)
        if "num_inference_steps" in bound.signature.parameters:
            rehearsal.evidence.shortened, bound.arguments["num_inference_steps"] = True, _DENOISING_STEPS
        return original(*bound.args, **bound.kwargs)

    @hooks.wrap(DiffusionPipeline, "register_modules")
    def note_class(original: Any, pipeline: Any, **modules: Any) -> None:
        """Each of hundreds of pipelines has a `__call__` of its own."""
        if type(pipeline) not in hooked and callable(pipeline):
            hooked.add(type(pipeline))
            hooks.wrap(type(pipeline), "__call__")(few_steps)
        original(pipeline, **modules)


def install(hooks: Hooks, rehearsal: Rehearsal) -> None:
    if rehearsal.mode.weights == "real":
        return
    with hooks.giving("models"):
        _load_without_weights(hooks, rehearsal)
    with hooks.giving("evaluations"):
        _cut_pipelines(hooks, rehearsal)
    with hooks.giving("devices"):

        @hooks.wrap(ModelMixin, "set_use_memory_efficient_attention_xformers")
        def with_torchs_attention(*_: Any, **__: Any) -> None:
            """That needs no more memory."""
            rehearsal.judge.needs_package("xformers", "memory-efficient attention")
