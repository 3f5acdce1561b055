"""Shortens a Trainer's evaluations to a few batches, and gives the job a result with a row for each of its own."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only
from transformers import Trainer
from transformers.trainer_pt_utils import EvalLoopContainer

from diagnose.records.evidence import Evidence
from diagnose.records.sizes import MIB
from diagnose.rehearsal.adapters.transformers.metrics import MetricsObserver, repeated_to
from diagnose.rehearsal.adapters.transformers.trainers import Trainers
from diagnose.rehearsal.core import Events, Hooks, JobCode, Mode, length_of
from diagnose.rehearsal.core.models import describe_model
from diagnose.rehearsal.core.tensors import tensors_in
from diagnose.rehearsal.events import BatchTrimmed, Evaluating, EvaluationLoop, Gathering

_MAX_LOGITS = 40_000_000  # Two batches are always run, whatever their size.
_MAX_PREDICTIONS = 256 * MIB
_SCORE = 0.5


class _AnyScores(dict[str, Any]):
    """Metrics are not computed, and the job may read any of them."""

    def __missing__(self, _: str) -> float:
        return _SCORE


class _FewBatches:
    """A view of a data loader that ends early."""

    def __init__(self, loader: Any, mode: Mode, events: Events, values_per_token: int) -> None:
        self.was_cut = False
        self._loader, self._mode, self._events, self._values_per_token = loader, mode, events, values_per_token
        self._trimmed_before = events.count(BatchTrimmed)

    @property
    def left_rows_out(self) -> bool:
        return self.was_cut or self._events.count(BatchTrimmed) > self._trimmed_before

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        loader, logits, evaluating = self._loader, 0, self._events.current(Evaluating)
        for count, batch in enumerate(loader, 1):
            fields = batch if isinstance(batch, Mapping) else {}
            tokens = sum(each.numel() for _, each in tensors_in(fields.get("labels", fields.get("input_ids"))))
            logits += self._values_per_token * tokens * self._mode.trims_batches
            enough = count >= self._mode.evaluation_batches or (count > 1 and logits > _MAX_LOGITS)
            self.was_cut = enough and not getattr(loader, "end_of_dataloader", False)
            if evaluating:
                evaluating.evaluation.batch_keys, evaluating.is_cut = list(map(str, fields)), self.was_cut
                evaluating.labels = fields.get("labels") if self._mode.weights != "none" else None
            if self.was_cut:
                loader.end_of_dataloader, loader.remainder = True, -1  # Or accelerate would trim this batch.
            yield batch
            if self.was_cut:
                getattr(loader, "end", lambda: None)()
                return


def _without_values(output: Any, rows: int | None, takes_no_memory: bool) -> Any:
    def stretched(array: Any) -> Any:
        if not (rows and array.ndim and len(array) and array[:1].nbytes * rows <= _MAX_PREDICTIONS):
            return array
        view = np.broadcast_to(array[:1], (rows, *array.shape[1:]))
        return view if takes_no_memory else view.copy()

    arrays = {name: getattr(output, name) for name in ("predictions", "label_ids")}
    return output._replace(metrics=_AnyScores(output.metrics), **tree_map_only(np.ndarray, stretched, arrays))


def _gather_without_values(hooks: Hooks, events: Events) -> None:
    @hooks.wrap(EvalLoopContainer, "add")
    def add(original: Any, self: Any, tensors: Any) -> None:
        with events.during(Gathering(id(self), self.tensors is None and self.arrays is None, tensors)) as gathering:
            if gathering.tensors is not None:
                original(self, gathering.tensors)

    @hooks.wrap(EvalLoopContainer, "to_cpu_and_numpy")
    def one_row_only(original: Any, self: Any) -> None:
        """Joining the arrays would really fill memory."""
        self.tensors = tree_map_only(torch.Tensor, lambda each: each[:1] if each.dim() else each, self.tensors)
        self.arrays = None if self.tensors is not None else self.arrays
        original(self)


def install(hooks: Hooks, mode: Mode, evidence: Evidence, code: JobCode, events: Events, trainers: Trainers) -> None:
    if mode.weights == "none":
        _gather_without_values(hooks, events)

    @hooks.wrap(Trainer, "evaluation_loop")
    def shortened(original: Any, self: Any, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        model, compute_metrics, settings = describe_model(self.model), self.compute_metrics, self.args
        generates = getattr(settings, "predict_with_generate", False)
        per_token = (model.causal or model.encoder_decoder or model.masked_lm) and not generates
        vocabulary = getattr(getattr(self.model, "config", None), "vocab_size", 50_000) if per_token else 1
        batches, rows = (
            _FewBatches(dataloader, mode, events, vocabulary),
            length_of(getattr(dataloader, "dataset", None)),
        )
        if compute_metrics and mode.weights == "none":  # The Trainer still gathers predictions for them.
            wanted = (settings.metric_for_best_model or "loss").removeprefix("eval_")
            self.compute_metrics = lambda *_, **__: {wanted: _SCORE}
        elif compute_metrics and (evaluating := events.current(Evaluating)):
            stands_in = mode.weights != "real"
            observer = MetricsObserver(code, settings, evaluating.evaluation, causal=model.causal, stands_in=stands_in)
            self.compute_metrics = functools.partial(
                observer.call, compute_metrics, lambda: batches.left_rows_out and rows
            )
        between = (settings.eval_accumulation_steps or 0) * settings.eval_batch_size or None
        setup, joins = trainers.latest_run(self).trainer, getattr(settings, "eval_do_concat_batches", True)
        try:
            with events.during(EvaluationLoop(setup, rows, between, bool(compute_metrics), joins, per_token)):
                output = original(self, batches, *args, **kwargs)
        finally:
            self.compute_metrics = compute_metrics
            evidence.shortened |= batches.was_cut
        # The job will line the predictions up with its rows.
        if mode.weights == "none":
            return _without_values(output, rows, takes_no_memory=mode.data == "share")
        if not batches.left_rows_out or not rows or not isinstance(output.predictions, np.ndarray | tuple):
            return output
        return output._replace(
            predictions=repeated_to(output.predictions, rows), label_ids=repeated_to(output.label_ids, rows)
        )
