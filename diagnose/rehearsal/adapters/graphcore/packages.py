"""Answers the job's imports of `optimum.graphcore` and `poptorch`, whether or not they are installed."""

import importlib.util
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

import transformers

from diagnose.rehearsal.adapters.graphcore import executors
from diagnose.rehearsal.adapters.graphcore.trainers import trainer_classes
from diagnose.rehearsal.core import Events, JobCode, Unavailable
from diagnose.rehearsal.standins.ipu_config import config_class

_PACKAGES = ("optimum.graphcore", "poptorch")
_SUBMODULES = ("pipelines", "modeling_utils", "utils", "data", "models", "optim")


def _masking_collator() -> type:
    class DataCollatorForLanguageModelingWithMaxTokensMasked(transformers.DataCollatorForLanguageModeling):  # type: ignore[misc]
        def __init__(self, max_seq_length: int, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs)

    return DataCollatorForLanguageModelingWithMaxTokensMasked


_SLOW_TO_IMPORT: dict[str, Callable[[], Any]] = {
    "WhisperProcessorTorch": lambda: transformers.WhisperProcessor,
    "WhisperFeatureExtractorTorch": lambda: transformers.WhisperFeatureExtractor,
    "DataCollatorForLanguageModelingWithMaxTokensMasked": _masking_collator,
}


class Packages:
    """Every module of theirs offers every name, so a job may import one from wherever its version keeps it."""

    def __init__(self, code: JobCode, events: Events) -> None:
        self._code = code
        config = config_class(code)
        self._names: dict[str, Any] = {
            "__version__": "0.7.1",
            "IPUConfig": config,
            "check_min_version": lambda _: None,
            "pad_on_batch_axis": lambda _: lambda collator: collator,
            **trainer_classes(code, events),
            **executors.names(events, config),
        }

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        is_ours = any(f"{name}.".startswith(f"{package}.") for package in _PACKAGES)
        if is_ours or (name == "optimum" and PathFinder.find_spec(name) is None):
            return importlib.util.spec_from_loader(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        def find(name: str) -> Any:
            if name in self._names:
                return self._names[name]
            if name in _SLOW_TO_IMPORT:
                return _SLOW_TO_IMPORT[name]()
            if name in _SUBMODULES:
                return importlib.import_module(f"{module.__name__}.{name}")
            if name.startswith("_") or not self._code.called_by_user():
                raise AttributeError(name)
            raise Unavailable(f"a rehearsal has no stand-in for `{module.__name__}.{name}`")

        if module.__name__ != "optimum":
            vars(module)["__getattr__"] = find
