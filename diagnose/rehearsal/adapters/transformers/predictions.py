"""Makes predictions from the labels, since those of random weights would break healthy metric code."""

from typing import Any

import numpy as np

from diagnose.records.evidence import IGNORE_INDEX

_CONFIDENCE = 4.0


def _is_float(array: Any) -> bool:
    return bool(np.issubdtype(array.dtype, np.floating))


def from_labels(predictions: Any, labels: Any, *, causal: bool, right: bool, filler: int = 0) -> Any:
    """Predictions of the same form that are all right or all wrong, or None where the form is unknown.

    Positions that the loss ignores are predicted as `filler`.
    """
    if isinstance(predictions, tuple | list) and predictions and not isinstance(predictions[0], tuple | list):
        first = from_labels(predictions[0], labels, causal=causal, right=right, filler=filler)
        return None if first is None else type(predictions)([first, *predictions[1:]])
    if not isinstance(predictions, np.ndarray) or not isinstance(labels, np.ndarray):
        return None
    if causal and labels.ndim == 2:
        labels = np.roll(labels, -1, axis=1)
    if _is_float(predictions) and predictions.size == labels.size:
        return _values(labels.reshape(predictions.shape), right).astype(predictions.dtype)
    if _is_float(labels):
        return None
    if _is_float(predictions) and predictions.shape[:-1] == labels.shape:
        classes = predictions.shape[-1]
        chosen = np.where(labels < 0, filler, labels + (not right)) % classes
        logits = np.zeros(predictions.shape, predictions.dtype)
        np.put_along_axis(logits, chosen[..., None], _CONFIDENCE, axis=-1)
        logits[predictions[..., 0] == IGNORE_INDEX] = IGNORE_INDEX  # Where batches of different lengths were joined.
        return logits
    if predictions.shape == labels.shape:
        chosen = np.where(labels < 0, filler, labels if right else (labels + 1) % max(labels.max() + 1, 2))
        return np.where(predictions < 0, predictions, chosen).astype(predictions.dtype)
    return None


def _values(labels: Any, right: bool) -> Any:
    wobble = np.linspace(-0.05, 0.05, labels.size).reshape(labels.shape)  # An exact match divides by zero.
    if np.isin(labels, (0, 1)).all():
        return (2.0 * labels - 1) * (_CONFIDENCE if right else -_CONFIDENCE) + wobble
    spread = labels.std() or 1.0
    return labels + wobble * spread if right else labels.mean() - 2 * (labels - labels.mean()) + spread


def garbled(generated: Any) -> Any:
    """Generated text of the same lengths that matches no reference."""
    if not isinstance(generated, np.ndarray):
        return None
    return np.where(generated > 3, 7 + np.arange(generated.shape[-1]) % 5, generated)
