"""Replaces logins, uploads and experiment trackers with calls that succeed and do nothing."""

import functools
import importlib.util
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any
from unittest.mock import MagicMock

from diagnose.records.evidence import Evidence
from diagnose.rehearsal.core import Hooks, JobCode
from diagnose.rehearsal.guard.network import WEIGHT_SUFFIXES

_TRACKERS = {"aim", "clearml", "codecarbon", "comet_ml", "dagshub", "dvclive", "mlflow", "neptune", "swanlab"}
_TRACKERS |= {"trackio", "wandb", "weave"}
_HUB_WRITES = ("create_", "upload_", "delete_", "update_", "preupload_", "move_", "duplicate_", "super_squash")


def install(hooks: Hooks, code: JobCode, evidence: Evidence, imports: Sequence[str]) -> None:
    def replace(owner: Any, name: str, effect: str, optional: bool = False) -> None:
        @hooks.wrap(owner, name, optional=optional)
        def withheld(_: Any, *args: Any, **kwargs: Any) -> Any:
            evidence.withhold(effect)
            return _Receipt(kwargs.get("repo_id") or next((each for each in args if isinstance(each, str)), ""))

    def guard_hub(hub: Any) -> None:
        for name in ("login", "notebook_login", "interpreter_login", "logout", "auth_switch"):
            replace(hub, name, "a Hub login")
        for name in filter(lambda name: name.startswith(_HUB_WRITES), dir(hub.HfApi)):
            replace(hub.HfApi, name, "an upload to the Hub")
            replace(hub, name, "an upload to the Hub", optional=True)  # Not every method is a function too.
        for owner in (hub.HfApi, hub):
            hooks.answer(owner, "whoami", {"name": "rehearsal", "type": "user", "orgs": []})

        @hooks.wrap(hub, "snapshot_download")
        def without_weights(original: Any, *args: Any, **kwargs: Any) -> Any:
            ignored = kwargs.get("ignore_patterns") or []
            ignored = [ignored] if isinstance(ignored, str) else list(ignored)
            return original(*args, **kwargs | {"ignore_patterns": ignored + [f"*{end}" for end in WEIGHT_SUFFIXES]})

    def guard_pushes(*classes: str, optional: bool = False) -> Callable[[Any], None]:
        def guard(module: Any) -> None:
            for name in classes:
                replace(getattr(module, name), "push_to_hub", "an upload to the Hub", optional)

        return guard

    def guard_trainer(module: Any) -> None:
        for name in ("push_to_hub", "init_hf_repo", "_push_from_checkpoint"):
            replace(module.Trainer, name, "an upload to the Hub")

    def guard_accelerate(module: Any) -> None:
        hooks.answer(module, "filter_trackers", [])
        hooks.answer(module.Accelerator, "get_tracker", MagicMock())

    when_imported = hooks.when_imported
    when_imported("huggingface_hub", guard_hub)
    when_imported("huggingface_hub.hub_mixin", guard_pushes("ModelHubMixin"))  # Older ones need torch to import.
    when_imported("transformers.trainer", guard_trainer)
    when_imported("transformers.utils.hub", guard_pushes("PushToHubMixin"))
    when_imported("transformers.modeling_utils", guard_pushes("PreTrainedModel"))
    when_imported("transformers.tokenization_utils_base", guard_pushes("PreTrainedTokenizerBase"))
    when_imported("datasets", guard_pushes("Dataset", "DatasetDict"))
    when_imported("datasets", guard_pushes("IterableDataset", "IterableDatasetDict", optional=True))  # From version 4.
    when_imported("accelerate.accelerator", guard_accelerate)
    when_imported("transformers.integrations.integration_utils", functools.partial(_hide_trackers, hooks))
    for name in [name for name in sys.modules if name.partition(".")[0] in _TRACKERS]:
        del sys.modules[name]
    sys.meta_path.insert(0, _InertTrackers(code, evidence, imports))


def _hide_trackers(hooks: Hooks, module: Any) -> None:
    """Libraries ask once on import, which may be past, and again on use. The answer must not change."""
    for name in (*_TRACKERS, "comet"):
        hooks.answer(module, f"is_{name}_available", False, optional=True)  # It asks for only some of them.


class _Receipt(str):
    """Stands in for a repository URL or a commit, which are strings with attributes."""

    def __getattr__(self, name: str) -> str:
        if name.startswith("_"):
            raise AttributeError(name)
        return str(self)


class _Config(dict[str, Any]):
    """Jobs read their hyperparameters back from `wandb.config`."""

    __setattr__ = dict.__setitem__

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None

    def update(self, values: Any = (), **_: Any) -> None:  # type: ignore[override]
        super().update(vars(values) if hasattr(values, "__dict__") and not isinstance(values, dict) else values)


class _InertTrackers:
    def __init__(self, code: JobCode, evidence: Evidence, imports: Sequence[str]) -> None:
        self._code, self._evidence, self._imports = code, evidence, imports

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        package = name.partition(".")[0]
        if package not in _TRACKERS:
            return None
        real = PathFinder.find_spec(package)
        if real and self._code.user_file(real.origin or "<namespace>"):
            return None  # The user's own module of that name.
        if real is None and package not in self._imports:
            return None  # A library asks whether it is installed.
        return importlib.util.spec_from_loader(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        self._evidence.withhold(f"the tracker {module.__name__.partition('.')[0]}")
        inert = MagicMock(config=_Config())
        inert.run = inert.__enter__.return_value = inert

        def init(*_: Any, config: Any = None, **__: Any) -> Any:
            inert.config.update(config or {})
            return inert

        inert.init = init
        vars(module)["__getattr__"] = functools.partial(getattr, inert)
