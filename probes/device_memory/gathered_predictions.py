"""
The Trainer gathers more predictions than the device holds.

## What is detected
With `compute_metrics`, or in `predict`, a Trainer keeps every row's logits on the device, and needs twice their size
to add a batch. The traced batches are extrapolated to the whole evaluation set.

## Why it hurts
Logits over a vocabulary take about 200 KB for each token. The job trains, and fails late in its first evaluation,
whatever the batch size.

## Example
```python
Trainer(..., compute_metrics=accuracy)  # bad for a language model
Trainer(..., compute_metrics=accuracy, preprocess_logits_for_metrics=lambda logits, _: logits.argmax(-1))  # good
```

## Fix safety
Safe: it changes only evaluation. The arg max is moved ahead only if `compute_metrics` takes one itself and uses the
scores no further. Otherwise the logits go to RAM after each batch, which must then hold them twice.
"""

from collections.abc import Iterator

from diagnose.fixes.predictions import reduce_early
from diagnose.probe import Candidate, Case, Problem, Rule
from diagnose.records.sizes import format_size

from .job_code import JobCode
from .loads import everything_fits, overloaded


def check(case: Case) -> Iterator[Problem]:
    for load in overloaded(case, "predictions"):
        code, rows = JobCode(case, load.section), load.section.held_rows
        size = format_size(load.peak.categories["predictions"])
        yield Problem(
            f"The Trainer gathers the predictions for {rows:,} rows on the device. That takes {size}, and "
            f"{format_size(load.peak.allocated)} in all, {load.against_limit()}.",
            code.trainer.given_site("compute_metrics") if code.trainer else load.section.site,
            advice="Reduce the logits with `preprocess_logits_for_metrics`, or set `eval_accumulation_steps`.",
            severity=load.severity,
            subject=load.subject,
            evidence=load.figures(),
            candidates=[
                Candidate("Take the arg max of each batch's logits at once.", reduce_early(code.trainer), safe=True),
                Candidate(
                    f"Move the predictions to RAM after each batch. They then need {size} there.",
                    code.trainer.set(eval_accumulation_steps=1) if code.trainer else [],
                    safe=True,
                ),
            ],
            effect=load.effect(whole=True),
        )


RULE = Rule("device-gathered-predictions", __doc__, check, everything_fits)
