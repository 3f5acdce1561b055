"""Puts a placeholder in the place of a metric that `evaluate.load` cannot load, so the code around it still runs."""

import os
import sys
from typing import Any

from diagnose.rehearsal.stage import Stage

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
_BARE_NUMBERS = ("wer", "cer")
_SCORE = 0.5


class Placeholder:
    def __init__(self, stage: Stage, *names: str) -> None:
        self._stage = stage
        self._names = names
        self.name = names[0]

    def add(self, **_: Any) -> None:
        """Nothing is scored, so nothing is kept."""

    add_batch = add

    def compute(self, *_: Any, predictions: Any = None, references: Any = None, **__: Any) -> Any:
        if predictions is not None and references is not None and len(predictions) != len(references):
            raise ValueError(f"Mismatch in the number of predictions ({len(predictions)}) and references")
        if self._names in [(name,) for name in _BARE_NUMBERS]:
            return _SCORE
        evidence = self._stage.evidence
        evidence.guessed_metric_keys |= any(name not in _KEYS for name in self._names)

        class Scores(dict[str, float]):  # Not a defaultdict, since Trainer rebuilds it as `type(scores)(items)`.
            def __missing__(self, _: str) -> float:
                evidence.guessed_metric_keys = True
                return _SCORE

        return Scores({key: _SCORE for name in self._names for key in _KEYS.get(name, (name,))})


def install(stage: Stage) -> None:
    evaluate = sys.modules["evaluate"]
    if stage.user_file(evaluate.__file__ or "<namespace>"):
        return

    def placeholder(*paths: Any) -> Placeholder:
        names = [os.path.basename(str(path)).removesuffix(".py") for path in paths]
        stage.evidence.placeholder_metrics += [n for n in names if n not in stage.evidence.placeholder_metrics]
        return Placeholder(stage, *names)

    @stage.patches.wrap(evaluate, "load")
    def load(original: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return original(stage.request.substitutes.get(path, path), *args, **kwargs)
        except Exception:
            return placeholder(path)

    @stage.patches.wrap(evaluate, "combine")
    def combine(original: Any, evaluations: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return original(evaluations, *args, **kwargs)
        except Exception:
            return placeholder(*(getattr(each, "name", each) for each in evaluations))
