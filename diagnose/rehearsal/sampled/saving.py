"""Sizes the copies that are made in RAM when a model is saved from a device."""

import inspect
from collections.abc import Iterable
from typing import Any

from transformers import PreTrainedModel
from transformers.utils.hub import convert_file_size_to_int

from diagnose.rehearsal.sampled.holdings import Holdings
from diagnose.rehearsal.stage import Stage


def _note(stage: Stage, tensors: Iterable[Any], most: float = float("inf")) -> None:
    """safetensors moves all tensors of a file to the CPU before it writes the first."""
    holdings: Holdings = stage.shared(Holdings)
    size = sum(each.size for each in holdings.among(tensors) if each.place == "device")
    holdings.use.saving = int(max(holdings.use.saving, min(size, most)))


def note_checkpoint(stage: Stage, model: Any) -> None:
    """A Trainer's. It saves adapters without their base, and the optimizer's state one tensor at a time."""
    if hasattr(model, "peft_config"):
        _note(stage, (each for each in model.parameters() if each.requires_grad))
    elif isinstance(model, PreTrainedModel):
        shard = inspect.signature(PreTrainedModel.save_pretrained).parameters["max_shard_size"].default
        _note(stage, model.parameters(), convert_file_size_to_int(shard))
    else:
        _note(stage, model.parameters())


def install(stage: Stage) -> None:
    def save_file(original: Any, tensors: Any, *args: Any, **kwargs: Any) -> Any:
        _note(stage, tensors.values())
        return original(tensors, *args, **kwargs)

    stage.patches.when_imported("safetensors.torch", lambda module: stage.patches.wrap(module, "save_file")(save_file))
