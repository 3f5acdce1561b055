"""Calls the job's `compute_metrics` on stand-in predictions, and runs small experiments on it."""

import copy
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from diagnose.records.evidence import IGNORE_INDEX, Evaluation, MetricsCall, Repair
from diagnose.rehearsal.adapters.transformers.predictions import from_labels, garbled
from diagnose.rehearsal.core import JobCode, phase

_MAX_REPEATED_BYTES = 2**28


def _first(value: Any) -> Any:
    return value[0] if isinstance(value, tuple | list) and value else value


def _rows(value: Any) -> int:
    return len(_first(value)) if getattr(_first(value), "ndim", 0) else 0


def repeated_to(value: Any, rows: int) -> Any:
    """The rows of a shortened evaluation, repeated to the true count where memory allows."""
    if isinstance(value, tuple):
        return tuple(repeated_to(each, rows) for each in value)
    if not isinstance(value, np.ndarray) or not _rows(value) or value[0].nbytes * rows > _MAX_REPEATED_BYTES:
        return value
    return value[np.arange(rows) % len(value)]


def _cleaned(value: Any) -> Any:
    is_ids = isinstance(value, np.ndarray) and np.issubdtype(value.dtype, np.integer)
    return np.where(value == IGNORE_INDEX, 0, value) if is_ids else value


def _numbers(scores: Any) -> dict[str, float]:
    numbers = {}
    for key, value in scores.items() if isinstance(scores, Mapping) else ():
        with suppress(TypeError, ValueError, RuntimeError):
            if np.isfinite(float(value)):
                numbers[str(key)] = float(value)
    return numbers


class MetricsObserver:
    def __init__(self, code: JobCode, args: Any, evaluation: Evaluation, *, causal: bool, stands_in: bool) -> None:
        self._code, self._args, self._stands_in = code, args, stands_in
        self._evaluation = evaluation
        self._causal = causal

    def call(self, function: Any, true_rows: Callable[[], Any], given: Any, **kwargs: Any) -> Any:
        predictions, labels = given.predictions, given.label_ids
        generated = self._evaluation.generation is not None
        record = self._evaluation.metrics = MetricsCall(
            site=self._code.function_site(function),
            prediction_rows=_rows(predictions),
            label_rows=_rows(labels),
            outputs=len(predictions) if isinstance(predictions, tuple) else 1,
            generated=generated,
            got_logits=getattr(_first(predictions), "ndim", 0) == getattr(_first(labels), "ndim", 0) + 1,
        )

        def attempt(predictions: Any, labels: Any) -> Any:
            variant = copy.copy(given)
            variant.predictions, variant.label_ids = predictions, copy.deepcopy(labels)  # Jobs clean in place.
            variant.elements = (variant.predictions, variant.label_ids, *getattr(given, "elements", ())[2:])
            return function(variant, **kwargs)

        def stand_in(right: bool = True, filler: int = 0) -> Any:
            if generated:
                return copy.deepcopy(predictions) if right else garbled(predictions)
            return from_labels(predictions, labels, causal=self._causal, right=right, filler=filler)

        scores = None
        # With keywords it is called for each batch, and keeps state.
        if not kwargs and self._stands_in and (good := stand_in()) is not None:
            with suppress(Exception):  # The job's own error shows below, on what it is really given.
                scores = attempt(good, labels)
        if scores is not None:
            record.good = _numbers(scores)
            self._experiment(record, attempt, stand_in, labels)
        else:
            with phase("metrics"):
                scores = self._as_given(record, attempt, predictions, labels, true_rows())
        record.returned = "dict" if isinstance(scores, Mapping) or kwargs else type(scores).__name__
        return scores

    def _as_given(self, record: MetricsCall, attempt: Any, predictions: Any, labels: Any, rows: Any) -> Any:
        try:
            return attempt(copy.deepcopy(predictions) if record.generated else predictions, labels)
        except Exception:
            if rows and record.prediction_rows == record.label_rows:  # It may hold references for every row.
                with suppress(Exception):
                    return attempt(repeated_to(predictions, rows), repeated_to(labels, rows))
            repairs: dict[Repair, tuple[Any, Any]] = {
                "clean_predictions": (_cleaned(predictions), labels),
                "clean_labels": (predictions, _cleaned(labels)),
                "clean_both": (_cleaned(predictions), _cleaned(labels)),
                "first_output": (_first(predictions), labels),
            }
            for repair, inputs in repairs.items():
                with suppress(Exception):
                    attempt(*inputs)
                    record.repair = repair
                    break
            raise

    def _experiment(self, record: MetricsCall, attempt: Any, stand_in: Any, labels: Any) -> None:
        if self._args.metric_for_best_model and (bad := stand_in(right=False)) is not None:
            with suppress(Exception):
                record.bad = _numbers(attempt(bad, labels))
        if record.generated or not isinstance(labels, np.ndarray):
            return
        if (ignored := labels == IGNORE_INDEX).any() and not ignored.all():
            # If ignored positions are left out, then perfect predictions have a perfect accuracy. The filler is
            # a label that already occurs, since a new class would raise the recall of a sound metric too.
            filler = int(labels.max())
            filled, trimmed = stand_in(filler=filler), {}
            with suppress(Exception):
                trimmed = _numbers(attempt(filled, np.where(ignored, filler, labels)))
            record.moved_by_ignored = [
                key for key, value in record.good.items() if trimmed.get(key, value) > value + 1e-6
            ]
