"""Divides a trace into what the job does, and puts each allocation down to a module and a purpose."""

import functools
import traceback
import weakref
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from diagnose.memory.device.growth import growth_of
from diagnose.memory.device.shape import CONSTANT
from diagnose.memory.device.trace import Batch, Section, SectionKind, Survey
from diagnose.records.evidence import Built, Site, Stop
from diagnose.rehearsal import events as on
from diagnose.rehearsal.core import Events, JobCode
from diagnose.rehearsal.core.models import counts_of
from diagnose.rehearsal.core.tensors import cost_of, shape_of, tensors_in
from diagnose.rehearsal.recorders.device.owners import Owners, module_path
from diagnose.rehearsal.standins.device.tracer import Tracer

# The trace moves what these would.
_FOLLOWED = {"torch", "transformers", "accelerate", "peft", "trl", "sentence_transformers"}
_CHECKPOINTING = ("activation_checkpointing", "gradient_checkpointing")


def _note_layer(section: Section, layer: Any) -> None:
    section.checkpointing |= layer.training and any(vars(layer).get(name) is True for name in _CHECKPOINTING)
    section.mixes_rows |= layer.training and isinstance(layer, torch.nn.modules.batchnorm._BatchNorm)
    if isinstance(layer, torch.nn.ModuleList):
        section.blocks = max(section.blocks, len(layer))
    if getattr(type(layer), "supports_gradient_checkpointing", None) is True:
        section.checkpointing_method = next(m for name in _CHECKPOINTING if hasattr(layer, m := f"{name}_enable"))


class Sections:
    def __init__(self, tracer: Tracer, code: JobCode, events: Events) -> None:
        self.tracer = tracer
        self.loop: Site | None = None  # The innermost of the job's own loops that is running.
        self.fetched: Survey | None = None  # Of the loader that gave a batch since the last pass.
        self.batch_is_new = True
        self.optimizers: weakref.WeakKeyDictionary[Any, Built] = weakref.WeakKeyDictionary()
        self.optimizers_made = 0
        self.backward_passes_by_step: list[int] = []  # The count at each optimizer step.
        self._code, self._events, self._ledger = code, events, tracer.ledger
        self._owners = Owners(self._ledger)
        self._numbers: dict[Hashable, int] = {}
        self._lasting = 0  # Open sections that last for a call, such as `Trainer.train`.
        self._depth = 0
        self._sequence_first: set[int] = set()  # Of sections.
        self._names: dict[int, str] = {}
        self._vocabularies: set[int] = set()
        self._of_text: set[int] = set()  # Sections whose loader gives text, which is tokenized later.
        self._labelled_at: dict[int, int] = {}
        self.enter(None, "loading", None)
        events.on(on.Forward, self._call)
        events.on(on.Layer, self._call)
        events.on(on.Backward, self._backward)
        events.on(on.OptimizerMade, self._optimizer_made)
        events.on(on.OptimizerStep, self._before_step)
        events.on(on.OptimizerStepped, self._after_step)
        events.on(on.Placing, self._placing)
        events.on(on.Training, self._training)
        events.on(on.WorstBatch, lambda worst: setattr(self, "fetched", worst.survey))
        events.on(on.Feeding, lambda _: setattr(self, "batch_is_new", True))

    @property
    def current(self) -> Section:
        return self.tracer.trace.sections[self._ledger.section]

    def enter(self, key: Hashable, kind: SectionKind, site: Site | None) -> Section:
        sections = self.tracer.trace.sections
        self._ledger.section = self._numbers.setdefault(key, len(sections))
        if self._ledger.section == len(sections):
            sections.append(Section(kind, site))
        self._ledger.batch = self.current.shape or CONSTANT
        return self.current

    @contextmanager
    def lasting(self, kind: SectionKind, event: on.Event) -> Iterator[Section]:
        """A section that takes all that happens inside."""
        before = next(key for key, number in self._numbers.items() if number == self._ledger.section)
        section = self.enter(object(), kind, self._code.site())
        self._lasting += 1
        try:
            section.complete = False
            yield section
            section.complete = not event.failed
        finally:
            self._lasting -= 1
            self.enter(before, kind, None)

    @contextmanager
    def running(self, module: Any, inputs: Any) -> Iterator[None]:
        """A pass of a model, from outside any other module."""
        if self._depth:
            yield
            return
        first = next(module.parameters(), None)
        # Under FSDP1, a parameter that lies in another rank's shard is empty.
        is_placed = self.tracer.target.kind == "cpu" or any(map(self._ledger.number, module.parameters()))
        on_device = first is not None and is_placed
        if on_device:
            self._begin_pass(module, inputs)
        elif first is not None:
            self.tracer.trace.host_passes += 1
            self._note_host_pass(module)
        self._depth += 1
        try:
            with self.tracer.placing(on_device or None):
                yield
        finally:
            self._depth -= 1

    def _note_host_pass(self, module: Any) -> None:
        """A library that was told of no GPU keeps on the CPU what it would have moved."""
        running = {frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None)}
        packages = {name.partition(".")[0] for name in running} - _FOLLOWED
        if movers := sorted(packages & self.tracer.denied_to):
            self.tracer.cannot_trace(f"the model that {movers[0]} moves to the device, which diagnose does not follow")
        elif any(name.startswith("transformers.pipelines") for name in running):
            self.tracer.cannot_trace("the model that a `pipeline` may move to the device")
        else:
            self.tracer.assume(f"{type(module).__name__} runs on the CPU")

    def _begin_pass(self, module: Any, inputs: Any) -> None:
        if not self._lasting:
            site = self._code.site()
            self.enter(self.loop or site, "evaluation", site)
        section, ledger = self.current, self._ledger
        self._learn(module)
        section.builds_graph |= torch.is_grad_enabled()
        section.data, self.fetched = section.data or self.fetched, None
        if self.batch_is_new or not section.batch_starts:
            section.batch_starts.append(len(self.tracer.trace.events))
            if section.data and section.data.loader:
                ledger.batch = section.shape = section.data.worst.shape
            else:
                shape = shape_of(inputs)
                is_swapped = id(section) in self._sequence_first
                ledger.batch = shape._replace(rows=shape.length, length=shape.rows) if is_swapped else shape
                self._note_own_batch(section)
        self.batch_is_new = False
        if section.data and section.data.loader:
            self._note_late_tokens(section, section.data, inputs)

    def _note_late_tokens(self, section: Section, data: Survey, inputs: Any) -> None:
        """Where a loader gives text, only the model's input shows the batch. GRPO also divides and lengthens it."""
        ledger = self._ledger
        if not any(data.worst.shape[1:]):
            self._of_text.add(ledger.section)
        if ledger.section in self._of_text and (shape := shape_of(inputs)).length:
            ledger.batch = shape
            if torch.is_grad_enabled() or section.kind != "training":
                section.shape = data.worst.shape = max(
                    data.worst.shape, shape, key=lambda each: each.rows * each.length
                )
                data.shapes = [section.shape]

    def _note_own_batch(self, section: Section) -> None:
        """Without a loader, nothing is known of the batches that the shortened loop leaves out."""
        shape = self._ledger.batch
        data = section.data = section.data or Survey(None, Batch(None, shape))
        section.shape = data.worst.shape = max(data.worst.shape, shape, key=cost_of)
        data.shapes.append(shape)
        data.batches_seen, data.distinct_shapes = len(data.shapes), len(set(data.shapes))
        data.rows_seen += shape.rows

    def _learn(self, module: Any) -> None:
        if self._labelled_at.get(id(module)) == self._ledger.section:
            return
        self._labelled_at[id(module)] = self._ledger.section
        self._owners.learn(module)
        ranks = self.tracer.trace.ranks
        unsharded = ranks.counts if ranks and ranks.sharding.method == "fsdp1" else None  # It shows only its shard.
        known = filter(None, (self.current.counts, counts_of(module), unsharded))
        self.current.counts = max(known, key=lambda each: (each.trainable, each.total))
        for name, each in module.named_modules():
            self._names[id(each)] = module_path(name)
            _note_layer(self.current, each)
            if each in self.tracer.models:
                self.current.models.append(self.tracer.models[each])
            if isinstance(each, torch.nn.Embedding):
                self._vocabularies.add(each.num_embeddings)
        for tensor in (*module.parameters(), *module.buffers()):
            self._ledger.label(tensor, "weights")
            self.tracer.weight_shapes |= {tuple(tensor.shape), tuple(tensor.shape)[::-1]}

    def _call(self, call: on.Call) -> Iterator[None]:
        ledger, before = self._ledger, self._ledger.module
        if self._depth:
            ledger.module = self._names.get(id(call.module), before)
            self._learn_order(call)
            yield
        else:
            with self.running(call.module, call.kwargs if any(tensors_in(call.kwargs)) else call.args):
                yield
        ledger.module = before

    def _learn_order(self, call: on.Call) -> None:
        """Without a loader, only a layer that takes the sequence first tells that the batch has it first too."""
        section, given, batch = self.current, next(iter(call.args), None), self._ledger.batch
        if vars(call.module).get("batch_first") is False and section.data and not section.data.loader:
            is_swapped = batch.rows != batch.length and getattr(given, "shape", ())[:2] == (batch.rows, batch.length)
            if is_swapped and id(section) not in self._sequence_first:
                self._sequence_first.add(id(section))
                section.data, self._ledger.batch = None, batch._replace(rows=batch.length, length=batch.rows)
                origins, ledger = self._ledger.origins, self._ledger
                origins[:] = [(*each[:2], ledger.batch) if each[2] is batch else each for each in origins]
                self._note_own_batch(section)

    def _backward(self, _: on.Backward) -> Iterator[None]:
        tracer, ledger = self.tracer, self._ledger
        on_device = bool(self.current.batch_starts)
        if on_device:
            self.current.kind = "training"
        self._depth += 1
        tracer.in_backward, before, ledger.module = True, ledger.module, "backward pass"
        with tracer.placing(on_device or None):
            yield
        self._depth -= 1
        tracer.in_backward, ledger.module, self.batch_is_new = False, before, True
        for group in (group for optimizer in self.optimizers for group in optimizer.param_groups):
            for parameter in group["params"]:
                if parameter.grad is not None:
                    ledger.label(parameter.grad, "gradients")

    def _optimizer_made(self, made: on.OptimizerMade) -> None:
        self.optimizers[made.optimizer] = made.built
        self.optimizers_made += 1

    def _before_step(self, step: on.OptimizerStep) -> None:
        self._ledger.category = "optimizer"
        self.current.optimizer = self.optimizers.get(step.optimizer)
        self.backward_passes_by_step.append(self._events.count(on.Backward))

    def _after_step(self, step: on.OptimizerStepped) -> None:
        self._owners.follow(step.optimizer)
        self._ledger.category = "activations"

    def _placing(self, placing: on.Placing) -> Iterator[None]:
        with self.lasting("loading", placing), self._ledger.making("weights"):
            yield

    def _training(self, training: on.Training) -> Iterator[None]:
        with self.lasting("training", training) as section:
            section.trainer = training.run.trainer
            section.mixes_rows = bool(section.trainer and section.trainer.mixes_rows)
            yield

    def finish(self, stop: Stop | None) -> None:
        trace, columns = self.tracer.trace, self.tracer.trace.allocations
        self._ledger.is_open = False
        if stop:
            for key, number in self._numbers.items():  # A plain section's key is the line of its loop or call.
                spans = (span for span in self._code.loop_spans if Site(*span[:2]) == key)
                inside = (
                    file == at.file and first <= at.line <= last for file, first, last in spans for at in stop.stack
                )
                trace.sections[number].complete &= key not in stop.stack and not any(inside)
        grows = functools.cache(functools.partial(growth_of, weight_shapes=self.tracer.weight_shapes))
        vocabulary = max(self._vocabularies, default=0)
        for number, (operation, shape, batch) in enumerate(self._ledger.origins[1:], 1):
            category = columns.category[number]
            growth = grows(operation, tuple(shape), batch) if category in ("activations", "cache") else CONSTANT
            columns.growth.append(growth)
            if operation == "mm" and batch.rows > 2 and shape == (batch.rows, batch.rows):  # As in a contrastive loss.
                trace.sections[columns.section[number]].mixes_rows = True
            if category == "activations" and growth == CONSTANT and tuple(shape) in self.tracer.weight_shapes:
                columns.category[number] = "gradients" if columns.module[number] == "backward pass" else "weight_copies"
            elif category == "activations" and len(shape) > 1 and shape[-1] == vocabulary:
                columns.category[number] = "logits"
        for operation in sorted(self.tracer.guesses):
            self.tracer.assume(f"`{operation}` on the model's values selects everything")
