"""Turns the passes and losses of one training run into its evidence."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch

from diagnose.records.evidence import Evidence, Tokens
from diagnose.rehearsal.core.models import library_model
from diagnose.rehearsal.events import Training
from diagnose.rehearsal.recorders.training.example import describe_example
from diagnose.rehearsal.recorders.training.gradients import Gradients
from diagnose.rehearsal.recorders.training.losses import LossCall, looks_only_backwards, offset_matches
from diagnose.rehearsal.recorders.training.passes import Pass, random_layers
from diagnose.rehearsal.recorders.training.scan import Batch, Link, find_link, scan
from diagnose.rehearsal.recorders.training.targets import TargetCounter

_FEW_CLASSES = 12  # So few may equal the length of every batch by chance.
_SCAN_SECONDS = 3.0
_CORPUS_SECONDS = 1.0  # A sample of a text has no rare class to be found, and its shares settle within a few rows.
_VOCABULARY = 1000  # From so many classes on, the targets are tokens.


class RunObserver:
    def __init__(self, training: Training, evidence: Evidence, tokenizers: list[Any]) -> None:
        self.run = training.run
        self.gradients = Gradients()
        self._training, self._evidence, self._tokenizers = training, evidence, tokenizers
        self._seen: TargetCounter | None = None
        self._links: list[tuple[Batch, Link] | None] = []
        self._scores_positions = True
        self._meant_for_train_mode: set[Any] = set()

    def add_step(self, passes: Sequence[Pass], calls: Sequence[LossCall], batches: Sequence[Batch]) -> None:
        run = self.run
        for source in passes:
            self.gradients.add_pass(source)
            if source.random_layers:
                self._meant_for_train_mode.add(source.module)
            elif source.module in self._meant_for_train_mode and not source.training_mode and source.stack:
                run.left_in_eval_mode = run.left_in_eval_mode or source.stack[-1]
        if passes and run.forward_site is None:
            first = next((each for each in passes if library_model(each.module) is not None), passes[0])
            run.model = run.model or first.model
            run.forward_site = first.stack[-1] if first.stack else None
            run.labels_passed, run.returned_loss = first.labels_passed, first.returned_loss
            run.batch_keys = run.batch_keys or list(first.kwargs)
        known = {(loss.site, loss.function, loss.classes) for loss in run.losses}
        for call in calls:
            call.loss.offset_matches = offset_matches(call, bool(run.model and run.model.encoder_decoder))
            key = call.loss.site, call.loss.function, call.loss.classes
            if key not in known or call.loss.failed:
                run.losses.append(call.loss)
                self._learn_causality(call)
            elif call.loss.offset_matches:
                earlier = next(loss for loss in run.losses if (loss.site, loss.function, loss.classes) == key)
                earlier.offset_matches = earlier.offset_matches or call.loss.offset_matches
        if calls:
            self._count(calls[0], batches)
            with suppress(Exception):  # No rule reads it, so its lack is no gap.
                run.example = run.example or describe_example(calls[0], run.model, self._known_tokenizer())

    def note_eval_mode(self, module: Any) -> None:
        """A pretrained model starts in eval mode. A job that switches to it takes it to be in training mode."""
        if self.gradients.trains(module) and random_layers(module):
            self._meant_for_train_mode.add(module)

    def _learn_causality(self, call: LossCall) -> None:
        """A transformers model says whether it is causal. One of the user's own shows it."""
        model, matches = self.run.model, call.loss.offset_matches
        if model is None or model.causal or model.encoder_decoder or model.masked_lm or call.loss.failed:
            return
        if max(matches.get(1, 0), matches.get(2, 0)) > 0.9:
            model.causal = True
        elif matches.get(0, 0) > 0.9 and self._evidence.model_shape != "weightless":
            model.causal = looks_only_backwards(call.source)

    def _known_tokenizer(self) -> Any:
        """A Trainer may be given only the part of a processor that handles sound or images."""
        given = getattr(self._training.tokenizer, "tokenizer", self._training.tokenizer)
        return given if hasattr(given, "decode") else next(reversed(self._tokenizers), None)

    def _counter(self) -> TargetCounter:
        model, loss, tokenizer = self.run.model, self.run.losses[0], self._known_tokenizer()
        self.run.tokens = Tokens(*(getattr(tokenizer, f"{name}_token_id", None) for name in ("pad", "eos", "unk")))
        # A loss over another vocabulary than the tokenizer's has its own padding and end tokens.
        generates = bool(model and (model.causal or model.encoder_decoder))
        same_vocabulary = loss.classes >= getattr(tokenizer, "vocab_size", 0) * 0.9
        return TargetCounter(
            loss,
            tokenizer,
            encoder_decoder=bool(model and model.encoder_decoder),
            language_model=generates and same_vocabulary,
        )

    def _count(self, call: LossCall, batches: Sequence[Batch]) -> None:
        main, tokens = self.run.losses[0], call.source.tokens
        self._scores_positions &= tokens is not None and call.loss.output_shape == list(tokens.shape)
        answers = self.run.model is not None and "QuestionAnswering" in self.run.model.built.class_name
        if answers or (self._scores_positions and main.classes > _FEW_CLASSES and not call.loss.failed):
            return  # As in question answering: the classes are positions, which differ in each batch.
        if (call.loss.kind, call.loss.classes) != (main.kind, main.classes):
            return
        self._seen = self._seen or self._counter()
        linked = next(((batch, link) for batch in reversed(batches) if (link := find_link(batch, call))), None)
        grid = call.grid()
        masked_later = call.loss.unreduced and (grid is not None or call.loss.kind != "classes")
        self._links.append(None if masked_later else linked)  # A scan cannot repeat the job's own masking.
        if grid is None:
            self._seen.add_values(call.effective_target())
        else:
            self._seen.add_tokens(grid, call.source.tokens, call.source.mask)
            fields = linked[0].fields if linked else {}
            if linked and linked[1].target == linked[1].tokens and "labels" in fields:
                for number, row in enumerate(grid):
                    given = {key: fields[key][number] for key in ("labels", "attention_mask") if key in fields}
                    self._seen.add_unmasked(given, int((row != main.ignore_index).sum()))
        self.run.targets = self._seen.result()
        self.run.targets.batch_key = linked[1].target if linked else None

    def scan_data(self) -> None:
        seen = self.run.targets
        if seen is None or not self._links or None in self._links or (linked := self._links[-1]) is None:
            return
        batch, link = linked
        if link.target == link.tokens or any(each and each[1].target != link.target for each in self._links):
            return  # The job makes its own targets from the inputs, which a scan cannot repeat.
        loss = self.run.losses[0]
        is_corpus = seen.per_token and loss.classes >= _VOCABULARY and self._evidence.sampled
        seconds = _CORPUS_SECONDS if is_corpus else _SCAN_SECONDS
        with torch._C.DisableTorchFunction():  # Nothing in a scan is watched, and watching halves its speed.
            scanned = scan(batch, link, self._counter(), loss.ignore_index, seen.per_token, seconds)
        if scanned is None:
            return
        scanned.batch_key = link.target
        scanned.whole_column &= not self._evidence.rows_unseen
        scanned.values = sorted({*scanned.values, *seen.values})
        if not self._training.passes_batches_on:  # The job may mask padding in batches that have some.
            scanned.padding_supervised *= bool(seen.padding_supervised)
        self.run.targets = scanned
