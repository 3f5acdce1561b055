"""Builds the TensorFlow models of transformers without their weights."""

import copy
from typing import Any

from transformers import PretrainedConfig

from diagnose.records.evidence import Evidence
from diagnose.rehearsal.adapters.transformers import twin
from diagnose.rehearsal.core import Hooks, JobFiles, Mode, Unavailable, needing

_MAX_PARAMETERS = 400_000_000  # There is no weightless mode to fall back on.
_LOADING_OPTIONS = ("from_pt", "ignore_mismatched_sizes", "use_safetensors", "trust_remote_code", "_from_auto")


def install(hooks: Hooks, mode: Mode, evidence: Evidence, files: JobFiles) -> None:
    def patch(module: Any) -> None:
        @hooks.wrap(module.TFPreTrainedModel, "__init__")
        def reshape(original: Any, self: Any, config: Any, *args: Any, **kwargs: Any) -> None:
            if isinstance(config, PretrainedConfig):
                if mode.shrinks_models and twin.shrink(config):
                    evidence.model_shape = "twin"
                if twin.estimated_parameters(config) > _MAX_PARAMETERS:
                    raise Unavailable("the model is too big to be rehearsed at its full shape in TensorFlow")
            original(self, config, *args, **kwargs)

        @hooks.wrap(module.TFPreTrainedModel, "from_pretrained")
        def from_pretrained(_: Any, cls: Any, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
            config, name = kwargs.pop("config", None), {"name": kwargs.pop("name")} if "name" in kwargs else {}
            options = {key: value for key, value in kwargs.items() if key not in _LOADING_OPTIONS}
            if not isinstance(config, PretrainedConfig):
                with needing("model", pretrained_model_name_or_path):
                    path = files.located(config or pretrained_model_name_or_path)
                    config = cls.config_class.from_pretrained(path, **options)
            model = cls(copy.deepcopy(config), *args, **name)
            model.build_in_name_scope()
            evidence.model_shape = evidence.model_shape or "full"
            return model

    if mode.weights != "real":
        hooks.when_imported("transformers.modeling_tf_utils", patch)
