"""
The data stays on disk, but the list of its rows in shuffled order does not fit in RAM.

## What is detected
A DataLoader that shuffles, as the Trainer's does, starts each epoch by listing the number of every row. That takes 48
bytes a row: 8 in a tensor, 8 in a list and 32 in a Python integer. The rows are extrapolated from the samples.

## Why it hurts
A memory-mapped corpus of 300 million lines loads in no memory at all, and then takes 13 GiB at the first step.

## Example
```python
Trainer(..., train_dataset=rows)  # bad for hundreds of millions of rows
Trainer(..., train_dataset=rows.to_iterable_dataset(num_shards=128).shuffle(seed=42, buffer_size=10_000))  # good
```

## Fix safety
Unsafe: a stream mixes only its shards and the rows in its buffer. It has no length, so the fix sets `max_steps`.
"""

from collections.abc import Iterator

from diagnose.fixes.editor import together
from diagnose.fixes.trainer_code import TrainerCode
from diagnose.memory.host.record import Repetition
from diagnose.probe import Candidate, Case, Problem, Rule
from diagnose.records.sizes import format_size

from .outlook import HIDES, against_limit, effect_on, everything_fits, forecast_of, severity, worst_repetition

_AS_STREAM = ".to_iterable_dataset(num_shards=128).shuffle(seed=42, buffer_size=10_000)"


def _streaming(case: Case, order: Repetition) -> Iterator[Candidate]:
    for run in case.evidence.training_runs:
        if run.site != order.site or not (run.trainer and run.schedule) or case.evidence.lengths_unknown:
            continue
        code = TrainerCode(case.program, run.trainer)
        if rows := code.given("train_dataset"):
            steps = [] if code.setting("max_steps") else [code.set(max_steps=run.schedule.total_steps)]
            edits = together(code.editor.append(rows, _AS_STREAM), *steps)
            yield Candidate("Stream the rows through a shuffle buffer.", edits, safe=False)


def check(case: Case) -> Iterator[Problem]:
    forecast = forecast_of(case)
    part = worst_repetition(forecast, "order") if forecast else None
    if forecast is None or part is None or (order := part.repetition) is None:
        return
    rows = round(part.trend.firm / order.per_turn)
    yield Problem(
        f"To shuffle {'about ' * (rows != order.turns)}{rows:,} rows, the DataLoader lists them all, which takes "
        f"{format_size(part.trend.firm)}. The job needs {against_limit(forecast, part.cause)}.",
        order.site,
        advice="Stream the rows through a shuffle buffer, or pack them into fewer and longer ones.",
        severity=severity(forecast),
        candidates=list(_streaming(case, order)),
        effect=effect_on(case, ("order",)),
    )


RULE = Rule("host-shuffle-order", __doc__, check, everything_fits, hides=HIDES)
