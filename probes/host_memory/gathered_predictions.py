"""
The Trainer gathers more predictions than RAM holds.

## What is detected
With `compute_metrics`, or in `predict`, a Trainer keeps every row's logits. Their traced size is extrapolated to the
whole evaluation set. They count twice where they are joined in RAM: on a CPU, and with `eval_accumulation_steps`.

## Why it hurts
Logits over a vocabulary take about 200 KB for each token. The job trains, and is killed in its first evaluation.

## Example
```python
Trainer(..., compute_metrics=accuracy)  # bad for a language model
Trainer(..., compute_metrics=accuracy, preprocess_logits_for_metrics=lambda logits, _: logits.argmax(-1))  # good
```

## Fix safety
Safe: it changes only evaluation. The arg max is moved ahead only if the job takes one itself and uses the scores no
further.
"""

from collections.abc import Iterator

from diagnose.fixes.predictions import reduce_early, reduce_predictions
from diagnose.fixes.trainer_code import TrainerCode
from diagnose.probe import Candidate, Case, Problem, Rule
from diagnose.records.sizes import format_size

from .outlook import HIDES, against_limit, effect_on, everything_fits, forecast_of, severity, worst_repetition


def check(case: Case) -> Iterator[Problem]:
    forecast = forecast_of(case)
    part = worst_repetition(forecast, "predictions") if forecast else None
    if forecast is None or part is None or (gathered := part.repetition) is None:
        return
    code = TrainerCode(case.program, gathered.trainer) if gathered.trainer else None
    rows = round(part.trend.firm / gathered.per_turn / gathered.copies)
    twice = ", and holds them twice to add a batch" * (gathered.copies > 1)
    yield Problem(
        f"The Trainer gathers {format_size(gathered.per_turn)} of predictions (traced) for each of "
        f"{'about ' * (rows != gathered.turns)}{rows:,} rows{twice}. That needs {against_limit(forecast, part.cause)}.",
        code.given_site("compute_metrics") if code and code.given("compute_metrics") else gathered.site,
        advice="Reduce each batch's logits with `preprocess_logits_for_metrics`, or set `batch_eval_metrics`.",
        severity=severity(forecast),
        candidates=[
            Candidate(
                "Take the arg max of each batch's logits at once.",
                reduce_early(code) or reduce_predictions(code),
                safe=True,
            )
        ],
        effect=effect_on(case, ("predictions",)),
    )


RULE = Rule("host-gathered-predictions", __doc__, check, everything_fits, hides=HIDES)
