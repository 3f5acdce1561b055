"""Marks a model as quantized although its weights are whole, so that libraries treat it as they would the real one."""

import importlib.metadata
import weakref
from collections.abc import Callable
from contextlib import suppress
from types import SimpleNamespace
from typing import Any
from unittest import mock

import transformers
from transformers import PreTrainedModel

from diagnose.rehearsal.core import Events, Hooks, JobCode, Judge
from diagnose.rehearsal.events import ModelLoaded
from diagnose.rehearsal.standins.quantization import quantization_options

# These stay packed on every device, and train through adapters. Others may be unpacked as they load.
_ALWAYS_PACKED = ("bitsandbytes", "gptq", "awq")
_RECENT = "99.0"  # The version of every quantization package, while a library asks for one that is absent.


def _as_if_installed() -> Any:
    version = importlib.metadata.version

    def of_package(name: str) -> str:
        try:
            return version(name)
        except importlib.metadata.PackageNotFoundError:
            return _RECENT

    return mock.patch.object(importlib.metadata, "version", of_package)


class Quantizers:
    """Kept outside the models. With its quantizer, a model would be saved and adapted through the missing package."""

    def __init__(self, code: JobCode, judge: Judge) -> None:
        self._code, self._judge = code, judge
        self._methods: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()

    def _mark(self, loaded: ModelLoaded) -> None:
        model, config = loaded.model, loaded.options.get("quantization_config")
        options = quantization_options(loaded.options)
        if not config or options.get("dequantize"):
            return
        bits = next((bits for bits in (4, 8) if options.get(f"load_in_{bits}bit")), None)
        method = "bitsandbytes" if bits else str(getattr(given := options.get("quant_method"), "value", given))
        self._judge.lacks("hf_quantizer", "quantization_method", "quant_state", "compute_dtype")
        if method not in _ALWAYS_PACKED:
            self._judge.cannot_judge(f"what transformers makes of {method} weights depends on the machine")
            return
        self._methods[model] = method
        model.is_quantized, model.config.quantization_config = True, config
        if bits:
            setattr(model, f"is_loaded_in_{bits}bit", True)
            self._judge.needs_package("bitsandbytes", "a quantized model")

    def install(self, hooks: Hooks, events: Events) -> None:
        events.on(ModelLoaded, self._mark)
        hooks.wrap(PreTrainedModel, "to", "cuda", "half", "float")(self._cast)

        @hooks.wrap(transformers.BitsAndBytesConfig, "post_init")
        def without_the_package(original: Any, config: Any) -> None:
            with suppress(importlib.metadata.PackageNotFoundError):  # Version 4 asks for it after checking the values.
                original(config)

        @hooks.wrap(PreTrainedModel, "num_parameters")
        def count_unpacked(original: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
            """The weights have their true shape here, so counting them needs no bitsandbytes."""
            with mock.patch.dict(vars(model), is_loaded_in_4bit=False):
                return original(model, *args, **kwargs)

    def _cast(self, original: Any, model: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not (method := self._methods.get(model)) or not self._code.called_by_user():
            return original(model, *args, **kwargs)
        has_package = mock.patch.object(transformers.modeling_utils, "is_bitsandbytes_available", lambda *_: True)
        try:
            with mock.patch.dict(vars(model), quantization_method=method), _as_if_installed(), has_package:
                return original(model, *args, **kwargs)
        except ValueError as error:
            self._judge.refuse("quantized", original.__name__, error)
            return model

    def build_trainer(self, model: Any, build: Callable[[], None]) -> None:
        """While it is built, the model has a quantizer, so that the Trainer validates it."""
        modules = model.modules() if hasattr(model, "modules") else ()
        if (inner := next((each for each in modules if each in self._methods), None)) is None:
            build()
            return
        inner.hf_quantizer = SimpleNamespace(is_trainable=True)
        try:
            build()
        except ValueError as error:
            if "quantiz" not in str(error):
                raise
            self._judge.refuse("quantized", "Trainer", error)
            inner.is_quantized = False
            build()
        finally:
            del inner.hf_quantizer
