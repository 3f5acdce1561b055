"""
`metric_for_best_model` names a metric that evaluation does not report.

## What is detected
The name, with `eval_` in front, is not among the results of an evaluation during training. Under Lightning: a
`monitor` that the module never logs.

## Why it hurts
Trainer raises a KeyError after the first evaluation and before the first checkpoint. Calling `evaluate()` by hand
does not show it.

## Example
```python
TrainingArguments("out", metric_for_best_model="f1")  # bad: the key is "f1_macro"
TrainingArguments("out", metric_for_best_model="f1_macro")  # good
```

## Fix safety
Unsafe: the closest name is a guess, and it decides which checkpoint is kept.
"""

import difflib
from collections.abc import Iterator

from diagnose.probe import Candidate, Case, Effect, Problem, Rule
from diagnose.records.evidence import TrainerSetup

from ..shared import subject_of
from ..wording import listed_as_code
from .calls import evaluations, results
from .lightning import missing_monitors


def best_metric(setup: TrainerSetup) -> str | None:
    name = setup.arguments.get("metric_for_best_model")
    return name.removeprefix("eval_") if isinstance(name, str) else None


def check(case: Case) -> Iterator[Problem]:
    yield from missing_monitors(case)
    crash = case.evidence.crash
    if crash is None or "metric_for_best_model" not in crash.message:
        return
    for run, setup, code, evaluation in evaluations(case):
        name, keys = best_metric(setup), [key.removeprefix("eval_") for key in results(evaluation)]
        if name is None or evaluation.kind != "scheduled" or not keys or name in keys:
            continue
        if setup.has_metrics and evaluation.metrics is None:  # The metrics themselves are the fault.
            continue
        close = [key for key in keys if name.lower() in key.lower() or key.lower() in name.lower()]
        close = close or difflib.get_close_matches(name, keys, n=1)
        yield Problem(
            f"The best model is chosen by `{name}`, and evaluation reports {listed_as_code(keys, 6)}.",
            code.setting_site("metric_for_best_model"),
            advice="Set `metric_for_best_model` to one of those, or return that metric from `compute_metrics`.",
            subject=subject_of(case, run),
            candidates=[Candidate(f"Choose by `{key}`.", code.set(metric_for_best_model=key)) for key in close[:1]],
            explains_crash=True,
        )


def _effect(case: Case) -> Effect:
    pairs = [(best_metric(setup), results(each)) for _, setup, _, each in evaluations(case) if each.kind == "scheduled"]
    found = bool(pairs) and all(f"eval_{name}" in keys for name, keys in pairs if name)
    return Effect(found, {"best_metric_is_reported": found})


RULE = Rule("eval-best-metric-missing", __doc__, check, _effect, hides=("eval-best-metric",))
