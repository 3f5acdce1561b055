"""Loads a chain of modules without their weights, and lets a twin feed layers that have their real width."""

import copy
import os
from typing import Any
from unittest import mock

import torch

from diagnose.memory.device.target import Target
from diagnose.rehearsal.adapters.transformers import twin
from diagnose.rehearsal.core import Hooks, JobFiles, Mode, needing, origins

_HIDDEN_STATES = ("token_embeddings", "all_layer_embeddings")


def _widened(states: Any, narrow: int, real: int) -> Any:
    if isinstance(states, tuple | list):
        return type(states)(_widened(each, narrow, real) for each in states)
    return states[..., torch.arange(real) % narrow] if states.shape[-1] == narrow else states


def _with_subclasses(kind: type) -> list[type]:
    children: list[type] = kind.__subclasses__()
    return [kind, *(each for child in children for each in _with_subclasses(child))]


def _keep_real_width(hooks: Hooks) -> None:
    """Pooling, dense layers, losses and a teacher's labels are all sized for the real model, often by a literal."""
    from sentence_transformers.base.modules import Transformer

    narrow_width = Transformer.get_embedding_dimension

    @hooks.wrap(Transformer, "get_embedding_dimension")
    def real_width(original: Any, self: Any) -> Any:
        twin.restore(config := copy.deepcopy(self.model.config))
        with mock.patch.dict(vars(self.model), config=config):
            return original(self)

    @hooks.wrap(Transformer, "forward")
    def widen(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        features = original(self, *args, **kwargs)
        for name in (each for each in _HIDDEN_STATES if each in features):
            if (narrow := narrow_width(self)) != (real := self.get_embedding_dimension()):
                features[name] = _widened(features[name], narrow, real)
        return features


def install(hooks: Hooks, mode: Mode, files: JobFiles, target: Target | None) -> None:
    from sentence_transformers.base.model import BaseModel
    from sentence_transformers.base.model_card import BaseModelCardData
    from sentence_transformers.base.modules import Module

    @hooks.wrap(BaseModel, "__init__")
    def load(original: Any, self: Any, model_name_or_path: Any = None, **options: Any) -> None:
        if options.get("cache_folder"):
            options["cache_folder"] = files.shadow.mirrored(os.fspath(options["cache_folder"]))
        with needing("model", model_name_or_path):
            original(self, model_name_or_path and files.located(model_name_or_path), **options)

    if target and target.kind in ("cuda", "mps"):  # A model goes to the accelerator as it loads.
        hooks.answer(BaseModel, "get_device_name", target.kind)
    if mode.weights == "real":
        return
    # For its card, a model asks the Hub about itself, and encodes some examples each time that it is saved.
    hooks.answer(BaseModelCardData, "set_base_model", False)
    for kind in _with_subclasses(BaseModelCardData):
        hooks.answer(kind, "run_usage_snippet")

    @hooks.wrap(Module, "load_torch_weights")
    def without_weights(original: Any, cls: Any, model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        folder = os.path.join(model_name_or_path, kwargs.get("subfolder", ""))
        is_own = mode.weights == "random" and files.shadow.was_written(os.path.join(folder, "model.safetensors"))
        if is_own or kwargs.get("model") is None:  # Without a module, the weights give its shape.
            return original(cls, model_name_or_path, *args, **kwargs)
        origins.mark_all(kwargs["model"], "pretrained")
        return kwargs["model"]

    if mode.shrinks_models:
        _keep_real_width(hooks)
