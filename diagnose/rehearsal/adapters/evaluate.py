"""evaluate: a metric that cannot be loaded gets a placeholder, so that the code around it still runs."""

import os
import sys
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from diagnose.records.evidence import Evidence
from diagnose.rehearsal.core import Events, Hooks
from diagnose.rehearsal.events import Evaluating
from diagnose.rehearsal.extension import Rehearsal

_OWN_NAME = ("accuracy", "f1", "precision", "recall", "matthews_correlation", "pearsonr", "spearmanr", "mse", "mae")
_KEYS: dict[str, tuple[str, ...]] = {
    **{name: (name,) for name in (*_OWN_NAME, "roc_auc", "meteor", "exact_match", "google_bleu")},
    "rouge": ("rouge1", "rouge2", "rougeL", "rougeLsum"),
    "bleu": ("bleu", "brevity_penalty", "length_ratio"),
    "sacrebleu": ("score", "bp", "sys_len", "ref_len"),
    "chrf": ("score", "char_order", "word_order", "beta"),
    "seqeval": ("overall_precision", "overall_recall", "overall_f1", "overall_accuracy"),
    "squad": ("exact_match", "f1"),
}
_OF_CLASSES = {
    **{name: f"{name}_score" for name in ("accuracy", "f1", "precision", "recall")},
    "matthews_correlation": "matthews_corrcoef",
}
_BARE_NUMBERS = ("wer", "cer")
_SCORE = 0.5


class Placeholder:
    def __init__(self, evidence: Evidence, events: Events, *names: str) -> None:
        self._evidence, self._events = evidence, events
        self._names = names
        self.name = names[0]

    def add(self, **_: Any) -> None:
        """Nothing is scored, so nothing is kept."""

    add_batch = add

    def compute(self, *_: Any, predictions: Any = None, references: Any = None, **options: Any) -> Any:
        if predictions is not None and references is not None and len(predictions) != len(references):
            raise ValueError(f"Mismatch in the number of predictions ({len(predictions)}) and references")
        evidence = self._evidence
        # Only a Trainer's predictions are made from the labels. Others come from random weights.
        if self._events.current(Evaluating) and (scores := self._really(predictions, references, options)):
            return scores
        evidence.placeholder_metrics += [name for name in self._names if name not in evidence.placeholder_metrics]
        if self._names in [(name,) for name in _BARE_NUMBERS]:
            return _SCORE
        evidence.guessed_metric_keys |= any(name not in _KEYS for name in self._names)

        class Scores(dict[str, float]):  # Not a defaultdict, since Trainer rebuilds it as `type(scores)(items)`.
            def __missing__(self, _: str) -> float:
                evidence.guessed_metric_keys = True
                return _SCORE

        return Scores({key: _SCORE for name in self._names for key in _KEYS.get(name, (name,))})

    def _really(self, predictions: Any, references: Any, options: dict[str, Any]) -> dict[str, float] | None:
        """The metrics of classes are thin wrappers of scikit-learn's."""
        function = _OF_CLASSES.get(self.name) if len(self._names) == 1 else None
        if not function or not all(map(_are_classes, (predictions, references))) or not find_spec("sklearn"):
            return None
        score = getattr(import_module("sklearn.metrics"), function)(references, predictions, **options)
        return {self.name: float(score) if np.size(score) == 1 else score}


def _are_classes(values: Any) -> bool:
    with suppress(ValueError, TypeError):
        array = np.asarray(values)
        return bool(array.ndim == 1 and array.size and np.issubdtype(array.dtype, np.integer))
    return False


def install(hooks: Hooks, rehearsal: Rehearsal) -> None:
    evaluate = sys.modules["evaluate"]

    def placeholder(*paths: Any) -> Placeholder:
        return Placeholder(
            rehearsal.evidence, rehearsal.events, *(os.path.basename(str(path)).removesuffix(".py") for path in paths)
        )

    @hooks.wrap(evaluate, "load")
    def load(original: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        name = rehearsal.request.substitutes.get(path, path)
        try:
            return original(name, *args, **kwargs)
        except Exception:  # Its script comes from the Hub, and may need any package or download.
            return placeholder(path)

    @hooks.wrap(evaluate, "combine")
    def combine(original: Any, evaluations: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return original(evaluations, *args, **kwargs)
        except Exception:
            return placeholder(*(getattr(each, "name", each) for each in evaluations))
