"""Knows the job's models, which of their tensors training changes, and which of those a save holds."""

import re
import weakref
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, Literal

import torch

from diagnose.records.checkpoints import Checkpoints
from diagnose.rehearsal import events as on
from diagnose.rehearsal.core import Events
from diagnose.rehearsal.core.models import library_model
from diagnose.rehearsal.recorders.checkpoint.contents import address_of, named_tensors
from diagnose.rehearsal.standins.weightless import Weightless

_WRAPPING = re.compile(r"\b(_orig_mod|module|modules_to_save|default)\.")
_SAMPLE = 16


def fingerprint(tensors: Any) -> list[float] | None:
    """A few values of each. None where weights have no values."""
    if Weightless.in_force:
        return None
    dense = (each.detach() for each in tensors if address_of(each) and each.is_floating_point())
    return [value for each in dense for value in each.flatten()[:: each.numel() // _SAMPLE + 1].tolist()]


@dataclass
class Change:
    tensor: Any
    kind: Literal["parameter", "statistics", "new rows"]
    first_step: int
    last_step: int
    optimizer: Any = None


@dataclass
class Match:
    """The tensors of the job's models that a save holds."""

    held: dict[int, tuple[Any, Any]] = field(default_factory=dict)  # By identity: the model's, and the saved one.
    unknown: list[Any] = field(default_factory=list)
    is_opaque: bool = False  # It holds weights that may have been made from any of the model's.
    merged: set[int] = field(default_factory=set)  # Trained tensors that no model has any more.


class Trained:
    def __init__(self, record: Checkpoints, events: Events) -> None:
        self.steps = 0
        self.roots: list[Any] = []
        self.changes: dict[int, Change] = {}
        self.optimizers: list[on.OptimizerMade] = []
        self.schedulers: list[Any] = []
        self._record, self._events = record, events
        self._stepped: set[int] = set()
        self._modules: set[Any] = set()
        self._as_loaded: weakref.WeakKeyDictionary[Any, list[float] | None] = weakref.WeakKeyDictionary()
        self._rows_as_loaded: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        events.on(on.ModelLoaded, self._loaded)
        events.on(on.Forward, self._forward)
        events.on(on.OptimizerMade, self.optimizers.append)
        events.on(on.OptimizerStepped, self._stepped_once)
        events.on(on.SchedulerStep, self._scheduler_step)
        events.on(on.JobEnds, self._finish)

    def _loaded(self, loaded: on.ModelLoaded) -> None:
        self._as_loaded[loaded.model] = fingerprint(loaded.model.parameters())
        if rows := getattr(loaded.model.config, "vocab_size", None):
            self._rows_as_loaded[loaded.model] = rows

    def _note(self, tensor: Any, kind: Literal["parameter", "statistics", "new rows"], optimizer: Any = None) -> None:
        step = self.steps + (optimizer is None)  # A forward pass belongs to the step that follows it.
        change = self.changes.setdefault(id(tensor), Change(tensor, kind, step, step))
        if optimizer is not None:
            change.kind, change.last_step, change.optimizer = kind, step, optimizer

    def _forward(self, call: on.Forward) -> None:
        if not torch.is_grad_enabled() or self._events.current(on.Evaluating):
            return
        modules = set(call.module.modules())
        if call.module not in self._modules:
            self.roots = [*(root for root in self.roots if root not in modules), call.module]
            self._modules |= modules
        for each in modules:
            if isinstance(each, torch.nn.modules.batchnorm._BatchNorm) and each.training and each.track_running_stats:
                self._note(each.running_mean, "statistics")
                self._note(each.running_var, "statistics")
        self._note_new_rows(call)

    def _note_new_rows(self, call: on.Forward) -> None:
        """Rows that were added to an embedding are drawn at random, so once they are used they must be saved."""
        model, tokens = library_model(call.module), call.kwargs.get("input_ids")
        rows = self._rows_as_loaded.get(model) if model is not None else None
        if not rows or not isinstance(tokens, torch.Tensor) or model.config.vocab_size <= rows:
            return
        mask = call.kwargs.get("attention_mask")
        used = tokens[mask.bool()] if isinstance(mask, torch.Tensor) and mask.shape == tokens.shape else tokens
        if type(embedding := model.get_input_embeddings()).__module__.startswith("peft"):
            return  # The adapter holds what it needs of them.
        if bool((used >= rows).any()):
            self._note(embedding.weight, "new rows")

    def _stepped_once(self, step: on.OptimizerStepped) -> None:
        self.steps += 1
        self._stepped.add(id(step.optimizer))
        for group in step.optimizer.param_groups:
            if group.get("initial_lr", group.get("lr")) != 0:
                for tensor in (each for each in group["params"] if each.grad is not None):
                    self._note(tensor, "parameter", step.optimizer)

    def _scheduler_step(self, step: on.SchedulerStep) -> None:
        if not any(each is step.scheduler for each in self.schedulers):
            self.schedulers.append(step.scheduler)

    def _finish(self, _: on.JobEnds) -> None:
        self._record.idle_optimizers = sum(id(made.optimizer) not in self._stepped for made in self.optimizers)
        self._record.live_parts = ["weights"]
        if any(any(made.optimizer.state.values()) for made in self.optimizers):
            self._record.live_parts.append("optimizer")
        if any(getattr(each, "last_epoch", 0) > 0 for each in self.schedulers):
            self._record.live_parts.append("scheduler")

    def trains(self, module: Any) -> bool:
        return any(id(each) in self.changes for each in module.parameters())

    def is_untouched_copy(self, model: Any) -> bool:
        """It is of a class that the job trained, and still has the weights that it was loaded with."""
        loaded = self._as_loaded.get(model)
        if not loaded or model in self._modules or self.trains(model):
            return False
        trained = (each for root in self.roots if self.trains(root) for each in root.modules())
        return any(type(each) is type(model) for each in trained) and loaded == fingerprint(model.parameters())

    def match(self, saved: list[tuple[str, Any]], model: Any = None) -> Match:
        """By memory, and a copy by its name and shape. `model` is the one that a library saves."""
        named = [
            item for root in [*self.roots, *([] if model is None else [model])] for item in named_tensors(root).items()
        ]
        by_address: dict[int, list[Any]] = defaultdict(list)
        by_shape: dict[Any, list[tuple[str, Any]]] = defaultdict(list)
        for name, tensor in named:
            by_address[address_of(tensor)].append(tensor)
            by_shape[tensor.shape].append((f".{_WRAPPING.sub('', name)}", tensor))
        for change in self.changes.values():  # An optimizer may hold tensors of no module.
            by_address[address_of(change.tensor)].append(change.tensor)
        by_address.pop(0, None)
        endings = {name.rpartition(".")[2] for name, _ in named}
        match = Match(merged=self.changes.keys() - {id(tensor) for _, tensor in named})
        for key, tensor in saved:
            name = f".{_WRAPPING.sub('', key)}"
            alike = by_shape.get(tensor.shape, [])
            found = by_address.get(address_of(tensor)) or [
                each for own, each in alike if key and (own.endswith(name) or name.endswith(own))
            ]
            match.held |= {id(each): (each, tensor) for each in found}
            if not found:
                match.unknown.append(tensor)
                is_weight = model is not None or key.rpartition(".")[2] in endings or (bool(alike) and tensor.dim() > 1)
                match.is_opaque |= is_weight and tensor.dim() > 0
        return match
