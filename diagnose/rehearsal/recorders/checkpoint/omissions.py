"""Finds the tensors that training changed and that no save holds."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from diagnose.records.checkpoints import LeftOut, Omission, Save
from diagnose.rehearsal.recorders.checkpoint.trained import Match, Trained


def _layers(trained: Trained) -> Iterator[tuple[Any, str, Any, Any]]:
    """Each tensor in the order of its model, with that model, its name and its layer."""
    for root in trained.roots:
        for prefix, layer in root.named_modules():
            prefix = prefix or type(root).__name__ * (len(trained.roots) > 1)
            for name, tensor in (*layer.named_parameters(prefix, False), *layer.named_buffers(prefix, False)):
                yield root, name, layer, tensor


def _width(layer: Any) -> int | None:
    return int(layer.out_features) if isinstance(layer, torch.nn.Linear) else None


def omissions(trained: Trained, saves: Sequence[tuple[Save, Match]]) -> Iterator[Omission]:
    """One for each group of models that train together."""
    layers, changes = list(_layers(trained)), trained.changes
    groups: dict[int, set[Any]] = {}
    for root, *_, tensor in layers:
        if (change := changes.get(id(tensor))) and change.optimizer is not None:
            groups.setdefault(id(change.optimizer), set()).add(root)
    for roots in dict.fromkeys(map(frozenset, groups.values())):
        own = {id(tensor): (name, layer) for root, name, layer, tensor in reversed(layers) if root in roots}
        changed = [key for key in reversed(own) if key in changes]
        began = min(changes[key].first_step for key in changed)
        later = [(place, match) for place, (save, match) in enumerate(saves) if save.step >= began]
        related = [(place, match) for place, match in later if match.held.keys() & own.keys()]
        if not related or any(match.is_opaque for _, match in later):
            continue
        held = {key for _, match in related for key in (*match.held, *match.merged)}
        last_step = max(saves[place][0].step for place, _ in related)  # What began to train later is not left out.
        missing = [key for key in changed if key not in held and changes[key].first_step <= last_step]
        saved = [key for key in changed if key in held]
        adapted = {
            id(tensor)
            for root in roots
            for module in root.modules()
            if "peft_config" in vars(module)
            for tensor in (*module.parameters(), *module.buffers())
        }
        before_saved = set(changed[: changed.index(saved[-1])] if saved else ())
        tensors = [
            LeftOut(own[key][0], changes[key].kind, _width(own[key][1]), key in adapted, key in before_saved)
            for key in missing
        ]
        if tensors:
            widths = sorted({width for key in saved if (width := _width(own[key][1]))})
            yield Omission(related[-1][0], tensors, len(changed), len(saved), widths)
