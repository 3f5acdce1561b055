"""The bytes that a save takes in the real run, and the room that there is for it."""

import os
import shutil
from typing import Any

import torch

from diagnose.rehearsal.core import Events, Shadow
from diagnose.rehearsal.events import Aside, RealSize, Sizing
from diagnose.rehearsal.recorders.checkpoint.contents import Contents, address_of
from diagnose.rehearsal.recorders.checkpoint.trained import Match, Trained

# What each format adds to a tensor: its entry in the header, or its pickle and its record in the archive.
_SAFETENSORS_ENTRY, _ARCHIVE_ENTRY = 125, 290


def size_of(
    events: Events, trained: Trained, contents: Contents, match: Match, model: Any, is_flat: bool
) -> int | None:
    """`model` is set where a library saves all of one, perhaps in another layout than it has in memory."""
    question = Sizing(torch.nn.ModuleList([*trained.roots, *([] if model is None else [model])]))
    with events.during(Aside()):
        if not events.ask(question).is_known:
            return None
    entry = _SAFETENSORS_ENTRY if is_flat else _ARCHIVE_ENTRY

    def size(own: Any, saved: Any) -> float:
        real = question.sizes.get(id(own)) or RealSize(own.numel(), own.element_size())
        element = real.element_bytes if saved.dtype == own.dtype else saved.element_size()
        return real.elements * element + real.tensors * entry

    def state_size(state: Any) -> float:
        parameter = owners.get(address_of(state))
        if parameter is not None and parameter.shape == state.shape:
            return size(parameter, state)
        real = question.sizes.get(id(parameter))
        return float((real.tensors if real else 1) * (state.numel() * state.element_size() + entry))

    owners = {
        address_of(each): parameter
        for made in trained.optimizers
        for parameter, state in made.optimizer.state.items()
        if isinstance(state, dict)
        for each in filter(torch.is_tensor, state.values())
    }
    if model is not None and match.unknown:
        weights = sum(size(each, each) for each in model.parameters())
    else:
        weights = sum(size(*pair) for pair in match.held.values()) + sum(size(each, each) for each in match.unknown)
    return round(weights + sum(map(state_size, contents.optimizer_state)))


def free_at(shadow: Shadow, path: str) -> int:
    with shadow.unguarded():
        while not os.path.exists(path):
            path = os.path.dirname(path)
        return shutil.disk_usage(path).free


def other_bytes(shadow: Shadow, folder: str) -> int:
    """Of the files without weights that the job has written there, which are the same beside a twin."""
    paths = [os.path.join(folder, name) for name in os.listdir(folder)] if os.path.isdir(folder) else []
    others = [path for path in paths if not path.endswith((".safetensors", "model.bin", "optimizer.pt"))]
    return sum(os.path.getsize(path) for path in others if shadow.was_written(path))
