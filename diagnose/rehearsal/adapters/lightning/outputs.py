"""Lightning's loggers, which reach no tracker, and its checkpoints of models that have no values."""

import importlib.machinery
import importlib.util
import os
from typing import Any

from diagnose.records.evidence import Evidence
from diagnose.rehearsal.core import Hooks, Judge
from diagnose.rehearsal.standins.weightless import Weightless

_TRACKERS = {"WandbLogger": "wandb", "MLFlowLogger": "mlflow", "CometLogger": "comet_ml", "NeptuneLogger": "neptune"}


def silence_loggers(hooks: Hooks, evidence: Evidence, judge: Judge, package: Any) -> None:
    class Inert(package.loggers.logger.DummyLogger):  # type: ignore[misc]
        log_dir = save_dir = root_dir = os.curdir

    def silence(name: str, tracker: str) -> None:
        @hooks.wrap(getattr(package.loggers, name), "__init__")
        def become_inert(_: Any, logger: Any, *__: Any, **___: Any) -> None:
            evidence.withhold(f"the tracker {tracker}")
            judge.needs_package(tracker, f"`{name}`", importlib.machinery.PathFinder.find_spec(tracker) is not None)
            logger.__class__ = Inert
            Inert.__init__(logger)

    for name, tracker in _TRACKERS.items():
        if hasattr(package.loggers, name):  # Releases add and drop trackers.
            silence(name, tracker)
    if not any(map(importlib.util.find_spec, ("tensorboard", "tensorboardX"))):
        silence("TensorBoardLogger", "tensorboard")


def keep_weightless_checkpoints(hooks: Hooks, fabric: Any) -> None:
    """Their files are empty, so one that the job loads again is given back from memory."""
    kept: dict[str, Any] = {}

    @hooks.wrap(fabric.utilities.cloud_io, "_atomic_save")
    def save(original: Any, checkpoint: Any, filepath: Any) -> None:
        if Weightless.in_force:
            kept[os.path.realpath(filepath)] = checkpoint
        original(checkpoint, filepath)

    @hooks.wrap(fabric.utilities.cloud_io, "_load")
    def load(original: Any, path_or_url: Any, *args: Any, **kwargs: Any) -> Any:
        known = kept.get(os.path.realpath(path_or_url)) if isinstance(path_or_url, str | os.PathLike) else None
        return dict(known) if known else original(path_or_url, *args, **kwargs)
