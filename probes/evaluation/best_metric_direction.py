"""
The worst checkpoint is kept as the best.

## What is detected
The job's metrics are computed on right and on wrong predictions, and `greater_is_better` prefers the wrong ones.
It defaults to True for any name that does not end in "loss". A metric that could not be loaded is judged by its
name, and so is one that a Lightning callback monitors.

## Why it hurts
The run looks normal. Early stopping ends it while it improves, and the checkpoint with the highest error is loaded.

## Example
```python
TrainingArguments("out", metric_for_best_model="rmse")  # bad
TrainingArguments("out", metric_for_best_model="rmse", greater_is_better=False)  # good
```

## Fix safety
Unsafe, since another checkpoint is kept.
"""

import re
from collections.abc import Iterator

from diagnose.probe import Candidate, Case, Effect, Problem, Rule
from diagnose.records.evidence import Evaluation, TrainerSetup

from ..shared import subject_of
from .best_metric_missing import best_metric
from .calls import evaluations, results
from .lightning import wrong_directions

_ERROR_NAMES = re.compile(r"(^|_)(loss|wer|cer|ter|r?mse|mae|mape|perplexity|ppl)$", re.I)


def _scores(name: str, evaluation: Evaluation) -> tuple[float, float] | None:
    """The metric on right and on wrong predictions. Several evaluation sets put their name in front."""
    call = evaluation.metrics
    if call is None or name == "loss":
        return None
    keys = [key for key in call.good if key in call.bad and f"_{name}".endswith(f"_{key.removeprefix('eval_')}")]
    key = max(keys, key=len, default=None)
    return (call.good[key], call.bad[key]) if key and call.good[key] != call.bad[key] else None


def _should_be_greater(setup: TrainerSetup, evaluation: Evaluation) -> bool | None:
    name = best_metric(setup)
    if name is None or evaluation.kind != "scheduled" or f"eval_{name}" not in results(evaluation):
        return None
    if scores := _scores(name, evaluation):
        return scores[0] > scores[1]
    return False if _ERROR_NAMES.search(name) and not name.lower().startswith("neg") else None


def check(case: Case) -> Iterator[Problem]:
    yield from wrong_directions(case)
    for run, setup, code, evaluation in evaluations(case):
        greater, name = _should_be_greater(setup, evaluation), best_metric(setup) or ""
        if greater is None or greater == bool(setup.arguments.get("greater_is_better")):
            continue
        scores = _scores(name, evaluation)
        yield Problem(
            f"A {'higher' if greater else 'lower'} `{name}` is better, and Trainer keeps the checkpoint with the "
            f"{'lowest' if greater else 'highest'}.",
            code.setting_site("greater_is_better", "metric_for_best_model"),
            advice=f"Set `greater_is_better={greater}`.",
            subject=subject_of(case, run),
            evidence={"on_right_predictions": scores[0], "on_wrong_predictions": scores[1]} if scores else {},
            candidates=[
                Candidate(f"Prefer the {'highest' if greater else 'lowest'}.", code.set(greater_is_better=greater))
            ],
        )


def _effect(case: Case) -> Effect:
    wanted = [
        (_should_be_greater(setup, each), setup.arguments.get("greater_is_better"))
        for _, setup, _, each in evaluations(case)
    ]
    right = [greater == bool(actual) for greater, actual in wanted if greater is not None]
    seen = bool(right) and all(right)
    return Effect(seen, {"keeps_the_better_checkpoint": seen})


RULE = Rule("eval-best-metric-direction", __doc__, check, _effect)
