"""peft: adapters are loaded without their weights, which would not fit a twin."""

import os
from contextlib import suppress
from typing import Any

import peft
import peft.peft_model
import peft.utils.save_and_load
import torch
from huggingface_hub import try_to_load_from_cache
from peft.tuners import tuners_utils
from torch.nn.modules.module import _IncompatibleKeys
from transformers.integrations.peft import PeftAdapterMixin

from diagnose.records.evidence import Built
from diagnose.rehearsal.core import Events, Hooks, needing
from diagnose.rehearsal.core.origins import adapter_of, mark_adapter
from diagnose.rehearsal.events import SavingModel
from diagnose.rehearsal.extension import Rehearsal
from diagnose.rehearsal.standins.device.tracer import Tracer


def _trace(hooks: Hooks, device: Tracer) -> None:
    @hooks.wrap(tuners_utils.BaseTuner, "inject_adapter")
    def note_adapter(original: Any, self: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        if model in device.models:
            device.trace.models[device.models[model]].adapted = True
        return original(self, model, *args, **kwargs)

    @hooks.wrap(tuners_utils.BaseTunerLayer, "_cast_input_dtype")
    def as_for_bitsandbytes(original: Any, self: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        """PEFT's layers for quantized weights leave the cast to autocast."""
        is_left = hasattr(self.get_base_layer(), "scales") and torch.is_autocast_enabled("cpu")
        return inputs if is_left else original(self, inputs, *args, **kwargs)


def _announce_saves(hooks: Hooks, events: Events) -> None:
    @hooks.wrap(peft.PeftModel, "save_pretrained")
    def save(original: Any, self: Any, save_directory: Any, *args: Any, **kwargs: Any) -> Any:
        with events.during(SavingModel(os.path.abspath(save_directory), self, is_adapter=True)):
            return original(self, save_directory, *args, **kwargs)

    @hooks.wrap(peft.utils.save_and_load, "check_file_exists_on_hf_hub")
    def even_offline(original: Any, repo_id: str, filename: str, **kwargs: Any) -> Any:
        """PEFT saves resized embeddings only if it finds the base's config, as a run with a network does."""
        with suppress(ValueError):  # The name is no repository's.
            if isinstance(try_to_load_from_cache(repo_id, filename), str):
                return True
        return original(repo_id, filename, **kwargs)


def install(hooks: Hooks, rehearsal: Rehearsal) -> None:
    wrap, code = hooks.wrap, rehearsal.code
    if rehearsal.device:
        _trace(hooks, rehearsal.device)
    with hooks.giving("saves"):
        _announce_saves(hooks, rehearsal.events)

    @wrap(peft.PeftModel, "__init__")
    def remember(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        mark_adapter(self, Built(type(self).__name__, code.site()), is_loaded=False)

    @wrap(peft.PeftModel, "from_pretrained")
    def from_pretrained(original: Any, cls: Any, model: Any, model_id: Any, *args: Any, **kwargs: Any) -> Any:
        with needing("adapter", model_id):
            loaded = original(cls, model, code.files.located(model_id), *args, **kwargs)
        mark_adapter(loaded, adapter_of(loaded)[0] or Built(cls.__name__), is_loaded=True)
        return loaded

    @wrap(peft.PeftConfig, "from_pretrained")
    def config(original: Any, cls: Any, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        with needing("adapter", pretrained_model_name_or_path):
            return original(cls, code.files.located(pretrained_model_name_or_path), *args, **kwargs)

    @wrap(peft.PeftConfig, "_get_peft_type")
    def peft_type(original: Any, cls: Any, model_id: Any, **kwargs: Any) -> Any:
        return config(original, cls, model_id, **kwargs)

    if rehearsal.mode.weights == "real":
        return
    hooks.answer(peft.peft_model, "load_peft_weights", {})
    hooks.answer(peft.peft_model, "set_peft_model_state_dict", _IncompatibleKeys([], []))

    @wrap(PeftAdapterMixin, "load_adapter")
    def without_weights(original: Any, self: Any, peft_model_id: Any = None, *args: Any, **kwargs: Any) -> Any:
        if peft_model_id is not None:
            kwargs["peft_config"] = kwargs.get("peft_config") or peft.PeftConfig.from_pretrained(peft_model_id)
            # transformers 4 sets this only on a config that it loads itself.
            kwargs["peft_config"].inference_mode = not kwargs.get("is_trainable")
            kwargs["adapter_state_dict"] = {}
        mark_adapter(self, Built(type(self).__name__, code.site()), is_loaded=True)
        return original(self, None, *args, **kwargs)
