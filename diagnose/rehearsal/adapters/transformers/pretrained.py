"""Applies `--substitute` to everything that is loaded by name, and notes what cannot be loaded."""

import os
from functools import partial
from typing import Any

import transformers
from transformers.models.auto import modeling_auto

from diagnose.records.evidence import Evidence
from diagnose.rehearsal.core import Events, Hooks, JobCode, JobFiles, needing
from diagnose.rehearsal.core.errors import RATE_LIMITED
from diagnose.rehearsal.events import TokenizerMade

_LOADERS = {
    "transformers.configuration_utils": "PretrainedConfig",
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


def load_by_name(files: JobFiles, evidence: Evidence, original: Any, cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    keyword = next((key for key in ("pretrained_model_name_or_path", "pretrained_model_name") if key in kwargs), "")
    if keyword:
        args = (kwargs.pop(keyword), *args)
    if kwargs.get("cache_dir"):
        kwargs["cache_dir"] = files.shadow.mirrored(os.fspath(kwargs["cache_dir"]))
    with needing("model", args[0] if args else None):
        known = len(evidence.unanswered)
        loaded = original(cls, *map(files.located, args[:1]), *args[1:], **kwargs)
        if evidence.unanswered[known:]:
            raise OSError(f"{evidence.unanswered[known]}: {RATE_LIMITED}")
        return loaded


def install(hooks: Hooks, evidence: Evidence, code: JobCode, events: Events) -> None:
    def hook_classes(prefix: str, module: Any) -> None:
        for name, each in list(vars(module).items()):  # Each auto class has a copy of the method.
            if isinstance(each, type) and name.startswith(prefix) and each.__module__ == module.__name__:
                hook_class(name, module)

    def hook_class(name: str, module: Any) -> None:
        hooks.wrap(getattr(module, name), "from_pretrained")(partial(load_by_name, code.files, evidence))

    hook_classes("Auto", modeling_auto)
    hooks.when_imported("transformers.models.auto.modeling_tf_auto", partial(hook_classes, "TFAuto"))
    for module, name in _LOADERS.items():
        hooks.when_imported(module, partial(hook_class, name))

    @hooks.wrap(transformers.PreTrainedTokenizerBase, "__init__")
    def announce(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        events.announce(TokenizerMade(self))
