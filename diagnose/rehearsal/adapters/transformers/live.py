"""Builds a live Trainer again from its snapshot: at full shape, with random weights or none."""

import builtins
import inspect
import pickle
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from transformers import Trainer

from diagnose.records.evidence import Evidence
from diagnose.rehearsal.adapters.transformers.models import MAX_RANDOM_PARAMETERS
from diagnose.rehearsal.core import Mode, Unavailable, origins
from diagnose.rehearsal.core.tensors import HALF
from diagnose.rehearsal.protocol import REVIVE, SNAPSHOT_FILE, saved_tensor
from diagnose.rehearsal.standins.weightless import Weightless

_SPREAD = 0.02  # As most models are initialised.
# A subclass or the user may have changed these after the Trainer worked them out.
_SET_AFTERWARDS = ("label_names", "can_return_loss", "model_accepts_loss_kwargs", "label_smoother")


class _Unpickler(pickle.Unpickler):
    keeps_halves = False

    def find_class(self, module: str, name: str) -> Any:
        is_tensor = (module, name) == (saved_tensor.__module__, saved_tensor.__name__)
        return self._tensor if is_tensor else super().find_class(module, name)

    def _tensor(self, shape: tuple[int, ...], dtype: Any, values: Any, requires_grad: bool, is_parameter: bool) -> Any:
        is_slow = dtype in HALF and not self.keeps_halves
        rehearsed = torch.float32 if is_slow else dtype
        if values:
            made = torch.frombuffer(values, dtype=dtype).reshape(shape).to(rehearsed, copy=is_parameter)
        else:
            made = torch.empty(shape, dtype=rehearsed)
            made = made.normal_(0, _SPREAD) if made.is_floating_point() else made.zero_()
        return torch.nn.Parameter(made, requires_grad) if is_parameter else made.requires_grad_(requires_grad)


def _read(mode: Mode, evidence: Evidence, script: str) -> dict[str, Any]:
    with open(Path(script).with_name(SNAPSHOT_FILE), "rb") as stream:
        unpickler = _Unpickler(stream)
        unpickler.keeps_halves = mode.weights == "none"
        paths, parameters, parts = unpickler.load()
        sys.path += [path for path in paths if path not in sys.path]
        if parameters > MAX_RANDOM_PARAMETERS:
            (Weightless.in_force or Weightless()).begin(evidence)
        evidence.model_shape = evidence.model_shape or "full"
        return dict(unpickler.load() for _ in range(parts))


def _revive(mode: Mode, evidence: Evidence, script: str) -> SimpleNamespace:
    try:
        parts = _read(mode, evidence, script)
    except Exception as error:
        raise Unavailable(f"the Trainer could not be copied ({error!r}). Check the script instead") from None
    trainer, (arguments_class, settings) = parts.pop("self"), parts.pop("arguments")
    origins.mark_all(parts["model"], "pretrained")

    def trainer_class(**given: Any) -> Any:
        """A subclass's own constructor has done its work already, on the data and the model."""
        vars(trainer).update({name: part for name, part in parts.items() if name != "callbacks"})
        accepted = inspect.signature(Trainer.__init__).parameters
        options = {name: part for name, part in parts.items() if name in accepted}
        Trainer.__init__(trainer, **options | {"optimizers": (parts.get("optimizer"), None)} | given)
        vars(trainer).update({name: parts[name] for name in _SET_AFTERWARDS if name in parts})
        return trainer

    made = {"trainer_class": trainer_class, "arguments_class": arguments_class, "settings": settings}
    return SimpleNamespace(**parts | made)


def install(mode: Mode, evidence: Evidence, script: str) -> None:
    setattr(builtins, REVIVE, lambda: _revive(mode, evidence, script))
