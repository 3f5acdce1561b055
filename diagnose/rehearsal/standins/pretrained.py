"""Applies `--substitute` to everything that is loaded by name, and notes what cannot be had."""

import os
from typing import Any

import transformers
from transformers.models.auto import modeling_auto

from diagnose.rehearsal.stage import Stage
from diagnose.rehearsal.stops import RATE_LIMITED, needing

_LOADERS = {
    "transformers.configuration_utils": "PretrainedConfig",
    "transformers.modeling_utils": "PreTrainedModel",
    "transformers.tokenization_utils_base": "PreTrainedTokenizerBase",
    "transformers.processing_utils": "ProcessorMixin",
    "transformers.feature_extraction_utils": "FeatureExtractionMixin",
    "transformers.image_processing_base": "ImageProcessingMixin",
    "transformers.generation.configuration_utils": "GenerationConfig",
    "transformers.models.auto.configuration_auto": "AutoConfig",
    "transformers.models.auto.tokenization_auto": "AutoTokenizer",
    "transformers.models.auto.processing_auto": "AutoProcessor",
    "transformers.models.auto.feature_extraction_auto": "AutoFeatureExtractor",
    "transformers.models.auto.image_processing_auto": "AutoImageProcessor",
}


def located(stage: Stage, name: Any) -> Any:
    """The stand-in for a name, or where the job's own copy of a folder lies."""
    if not isinstance(name, str | os.PathLike):
        return name
    return stage.shadow.for_reading(stage.request.substitutes.get(os.fspath(name), os.fspath(name)))


def install(stage: Stage) -> None:
    def load(original: Any, cls: Any, *args: Any, **kwargs: Any) -> Any:
        keyword = next((key for key in ("pretrained_model_name_or_path", "pretrained_model_name") if key in kwargs), "")
        if keyword:
            args = (kwargs.pop(keyword), *args)
        if kwargs.get("cache_dir"):
            kwargs["cache_dir"] = stage.shadow.mirrored(os.fspath(kwargs["cache_dir"]))
        with needing("model", args[0] if args else None):
            known = len(unanswered := stage.activity.unanswered)
            loaded = original(cls, *(located(stage, name) for name in args[:1]), *args[1:], **kwargs)
            if unanswered[known:]:
                raise OSError(f"{unanswered[known]}: {RATE_LIMITED}")
            return loaded

    for auto_class in vars(modeling_auto).values():  # Each has a copy of the method.
        if isinstance(auto_class, type) and auto_class.__name__.startswith("Auto"):
            stage.patches.wrap(auto_class, "from_pretrained")(load)

    def load_for_tensorflow(module: Any) -> None:
        for name, auto_class in vars(module).items():
            if isinstance(auto_class, type) and name.startswith("TFAuto"):
                stage.patches.wrap(auto_class, "from_pretrained")(load)

    stage.patches.when_imported("transformers.models.auto.modeling_tf_auto", load_for_tensorflow)
    for module, name in _LOADERS.items():
        stage.patches.when_imported(
            module,
            lambda loaded, name=name: stage.patches.wrap(getattr(loaded, name), "from_pretrained")(load),  # type: ignore[misc]
        )

    @stage.patches.wrap(transformers.PreTrainedTokenizerBase, "__init__")
    def remember(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        stage.activity.tokenizers.append(self)
