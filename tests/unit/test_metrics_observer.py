"""The experiment that tells whether a metric counts ignored positions."""

from types import SimpleNamespace

import numpy as np
import pytest

from diagnose.rehearsal.adapters.transformers.metrics import MetricsObserver


def masked_accuracy(p):
    kept = p.label_ids != -100
    return {"score": (p.predictions == p.label_ids)[kept].sum() / max(kept.sum(), 1)}


def masked_recall(p):
    positive = p.label_ids == 1
    return {"score": (p.predictions == 1)[positive].sum() / max(positive.sum(), 1)}


def unmasked_accuracy(p):
    return {"score": (p.predictions == p.label_ids).mean()}


@pytest.mark.parametrize(
    ("metric", "labels", "moved"),
    [
        (unmasked_accuracy, [0, 2, -100], ["score"]),
        (unmasked_accuracy, [0, 0, -100], ["score"]),
        (masked_accuracy, [0, 2, -100], []),
        (masked_accuracy, [-100, -100, -100], []),
        (masked_recall, [0, 0, -100], []),
    ],
)
def test_only_a_metric_that_counts_ignored_positions_is_moved_by_them(metric, labels, moved):
    code = SimpleNamespace(function_site=lambda function: None)
    args = SimpleNamespace(metric_for_best_model=None)
    evaluation = SimpleNamespace(generation=None)
    given = SimpleNamespace(predictions=np.zeros((1, 3), int), label_ids=np.array([labels]))

    MetricsObserver(code, args, evaluation, causal=False, stands_in=True).call(metric, lambda: 1, given)

    assert "score" in evaluation.metrics.good
    assert evaluation.metrics.moved_by_ignored == moved
