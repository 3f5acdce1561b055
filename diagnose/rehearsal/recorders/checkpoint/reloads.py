"""Loads a saved model as a user would, and compares it with the model that was saved."""

from typing import Any

import torch

from diagnose.records.checkpoints import Reload
from diagnose.rehearsal.core import Events
from diagnose.rehearsal.core.tensors import tensors_in
from diagnose.rehearsal.events import Aside, Reloading, SavingModel


def _is_same(saved: Any, loaded: Any) -> bool:
    """Loading may round to half precision."""
    if loaded is None or saved.shape != loaded.shape:
        return False
    return bool(torch.allclose(saved.float(), loaded.float(), 1e-2, 1e-4, equal_nan=True))


def _answer(model: Any, inputs: dict[str, Any]) -> Any:
    """Modes are set without `eval`, and the class's `forward` is called, so that no hook of the job's takes part."""
    modes = {each: each.training for each in model.modules()}
    try:
        for each in modes:
            each.training = False
        return next(tensors_in(type(model).forward(model, **inputs)))[1]
    finally:
        for each, training in modes.items():
            each.training = training


def _difference(saved: Any, loaded: Any, inputs: dict[str, Any]) -> float | None:
    try:
        first, again, second = _answer(saved, inputs), _answer(saved, inputs), _answer(loaded, inputs)
    except Exception:  # The model needs more than tokens.
        return None
    if first.shape != second.shape or not torch.equal(first, again):  # It draws random numbers, or holds NaN.
        return None
    return float((first - second).abs().max() / first.abs().max().clamp(min=1e-6))


def reload(events: Events, saving: SavingModel) -> Reload | None:
    with events.during(Aside()), torch.random.fork_rng(devices=[]), torch.no_grad():
        question = events.ask(Reloading(saving))
        if question.model is None:
            return None
        loaded = dict(question.model.named_parameters(remove_duplicate=False))
        unsaved = set(getattr(saving.model, "_keys_to_ignore_on_save", None) or ())
        saved = {
            name.replace("_orig_mod.", ""): each
            for name, each in saving.model.named_parameters(remove_duplicate=False)
            if name not in unsaved
        }
        lost = [name for name, each in saved.items() if not _is_same(each, loaded.get(name))]
        resized = {name: list(saved[name].shape) for name in lost if name in loaded}
        result = Reload(lost, len(saved), {n: shape for n, shape in resized.items() if shape != list(loaded[n].shape)})
        is_exact = all(each.dtype == torch.float32 for each in (*saved.values(), *loaded.values()))
        if question.inputs and is_exact and not lost and loaded.keys() == saved.keys():
            result.answers_differ_by = _difference(saving.model, question.model, question.inputs)
        return result
