"""Marks a model as quantized although its weights are whole, so that libraries treat it as they would the real one."""

import importlib.metadata
import weakref
from typing import Any
from unittest import mock

import transformers
from transformers import PreTrainedModel
from transformers.quantizers.auto import AutoHfQuantizer, AutoQuantizationConfig

from diagnose.rehearsal.stage import Stage
from diagnose.rehearsal.target import objections

_RECENT = "99.0"  # The version of every quantization package, while a library asks for one that is absent.


class Quantizers:
    """Kept outside the models. With its quantizer, a model would be saved and adapted through the missing package."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._of: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()

    def mark(self, model: Any, loading: dict[str, Any]) -> None:
        config = loading.get("quantization_config")
        if not config or (isinstance(config, dict) and not AutoHfQuantizer.supports_quant_method(config)):
            return
        self._stage.activity.lacking |= {"hf_quantizer", "quantization_method", "quant_state", "compute_dtype"}
        try:
            config = AutoQuantizationConfig.from_dict(config) if isinstance(config, dict) else config
            quantizer = AutoHfQuantizer.from_config(config, pre_quantized=True)
        except ImportError as error:
            self._stage.evidence.unjudged.append(f"the model's quantization was not checked ({error})")
            return
        if getattr(config, "dequantize", False):
            return
        self._of[model] = quantizer
        model.is_quantized, model.config.quantization_config = True, config
        if config.quant_method == "bitsandbytes":
            setattr(model, f"is_loaded_in_{8 if config.load_in_8bit else 4}bit", True)
            objections.needs_package(self._stage, "bitsandbytes", "a quantized model")

    def marks(self, model: Any) -> dict[str, Any]:
        """What the real model has besides. Empty if it is not quantized."""
        quantizer = self._of.get(model)
        return (
            {"hf_quantizer": quantizer, "quantization_method": quantizer.quantization_config.quant_method}
            if quantizer
            else {}
        )

    def inside(self, model: Any) -> Any:
        modules = model.modules() if hasattr(model, "modules") else ()
        return next((each for each in modules if each in self._of), None)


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
        if not (marks := quantizers.marks(self)) or not stage.called_by_user():
            return original(self, *args, **kwargs)
        has_package = mock.patch.object(transformers.modeling_utils, "is_bitsandbytes_available", lambda *_: True)
        try:
            with mock.patch.dict(vars(self), marks), _as_if_installed(), has_package:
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
        inner.hf_quantizer = quantizers.marks(inner)["hf_quantizer"]
        try:
            with _as_if_installed():
                original(self, model, *args, **kwargs)
        except ValueError as error:
            if "quantiz" not in str(error):
                raise
            objections.refuse(stage, "quantized", "Trainer", error)
            inner.is_quantized = False
            original(self, model, *args, **kwargs)
        finally:
            del inner.hf_quantizer
