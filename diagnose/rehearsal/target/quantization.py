"""Marks a model as quantized although its weights are whole, so that libraries treat it as they would the real one."""

import importlib.metadata
import weakref
from types import SimpleNamespace
from typing import Any
from unittest import mock

import transformers
from transformers import PreTrainedModel

from diagnose.rehearsal.stage import Stage
from diagnose.rehearsal.standins.bitsandbytes import quantization_options
from diagnose.rehearsal.target import objections

# These stay packed on every device, and train through adapters. Others may be unpacked as they load.
_ALWAYS_PACKED = ("bitsandbytes", "gptq", "awq")
_RECENT = "99.0"  # The version of every quantization package, while a library asks for one that is absent.


class Quantizers:
    """Kept outside the models. With its quantizer, a model would be saved and adapted through the missing package."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._methods: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()

    def mark(self, model: Any, loading: dict[str, Any]) -> None:
        config, options = loading.get("quantization_config"), quantization_options(loading)
        if not config or options.get("dequantize"):
            return
        bits = next((bits for bits in (4, 8) if options.get(f"load_in_{bits}bit")), None)
        method = "bitsandbytes" if bits else str(getattr(given := options.get("quant_method"), "value", given))
        self._stage.activity.lacking |= {"hf_quantizer", "quantization_method", "quant_state", "compute_dtype"}
        if method not in _ALWAYS_PACKED:
            self._stage.evidence.unjudged.append(f"what transformers makes of {method} weights depends on the machine")
            return
        self._methods[model] = method
        model.is_quantized, model.config.quantization_config = True, config
        if bits:
            setattr(model, f"is_loaded_in_{bits}bit", True)
            objections.needs_package(self._stage, "bitsandbytes", "a quantized model")

    def method_of(self, model: Any) -> str | None:
        return self._methods.get(model)

    def inside(self, model: Any) -> Any:
        modules = model.modules() if hasattr(model, "modules") else ()
        return next((each for each in modules if each in self._methods), None)


def _as_if_installed() -> Any:
    version = importlib.metadata.version

    def of_package(name: str) -> str:
        try:
            return version(name)
        except importlib.metadata.PackageNotFoundError:
            return _RECENT

    return mock.patch.object(importlib.metadata, "version", of_package)


def install(stage: Stage) -> None:
    if stage.real:
        return
    quantizers: Quantizers = stage.shared(Quantizers)
    wrap = stage.patches.wrap
    stage.on_load.append(quantizers.mark)

    def cast(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        if not (method := quantizers.method_of(self)) or not stage.called_by_user():
            return original(self, *args, **kwargs)
        has_package = mock.patch.object(transformers.modeling_utils, "is_bitsandbytes_available", lambda *_: True)
        try:
            with mock.patch.dict(vars(self), quantization_method=method), _as_if_installed(), has_package:
                return original(self, *args, **kwargs)
        except ValueError as error:
            objections.refuse(stage, "quantized", original.__name__, error)
            return self

    wrap(PreTrainedModel, "to", "cuda", "half", "float")(cast)

    @wrap(PreTrainedModel, "num_parameters")
    def count_unpacked(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        """The weights have their true shape here, so counting them needs no bitsandbytes."""
        with mock.patch.dict(vars(self), is_loaded_in_4bit=False):
            return original(self, *args, **kwargs)

    @wrap(transformers.Trainer, "__init__")
    def with_quantizer(original: Any, self: Any, model: Any = None, *args: Any, **kwargs: Any) -> None:
        if (inner := quantizers.inside(model)) is None:
            original(self, model, *args, **kwargs)
            return
        inner.hf_quantizer = SimpleNamespace(is_trainable=True)
        try:
            original(self, model, *args, **kwargs)
        except ValueError as error:
            if "quantiz" not in str(error):
                raise
            objections.refuse(stage, "quantized", "Trainer", error)
            inner.is_quantized = False
            original(self, model, *args, **kwargs)
        finally:
            del inner.hf_quantizer
