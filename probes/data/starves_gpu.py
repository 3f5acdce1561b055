"""
The GPU would wait for the data pipeline.

## What is detected
The processor time that this machine takes to read and collate a step's batches, shared among the loader's workers,
is more than the slow end of the step's estimated time, and the run would lose five minutes or more. It is
always a note, since the machine that trains has another processor. It needs a trace for a card with known rates, so
`device_memory` must be selected too.

## Why it hurts
The run goes at the pace of the pipeline, and a faster GPU changes nothing.

## Example
```python
DataLoader(photos, batch_size=64)  # bad, if each row decodes an image
DataLoader(photos, batch_size=64, num_workers=8)  # good
```

## Fix safety
There is no fix: the number of workers depends on the cores and the RAM of the machine that trains.
"""

import math
from collections.abc import Iterator

from diagnose.memory.timing.estimate import estimate_time
from diagnose.probe import Case, Effect, Problem, Rule
from diagnose.records.durations import format_duration

from .sets import why_data_is_made_up

_LEAST_LOST_SECONDS = 300
_USUAL_STEPS = 10_000  # Of a run whose length is not known.
_MOST_WORKERS = 16


def check(case: Case) -> Iterator[Problem]:
    time = estimate_time(case.trace) if case.trace and not why_data_is_made_up(case) else None
    if not (case.trace and time and time.step_range_seconds):
        return
    course = next(each for each in case.trace.work.courses if each.steps == time.steps)
    if (feeding := course.feeding) is None:
        return
    seconds = feeding.batch_seconds * course.batches_per_step
    waited = seconds / max(feeding.workers, 1) - time.step_range_seconds[1]
    if waited * (time.steps or _USUAL_STEPS) < _LEAST_LOST_SECONDS:
        return
    workers = math.ceil(seconds / time.step_seconds)
    setting = "dataloader_num_workers" if any(run.trainer for run in case.evidence.training_runs) else "num_workers"
    advice = "Decode, resize or tokenize the rows once, ahead of the training."
    if workers <= _MOST_WORKERS:
        advice = (
            f"Set `{setting}={workers}` if there are as many cores, or prepare the rows once, ahead of the training."
        )
    yield Problem(
        f"Making the batches of one step takes {format_duration(seconds)} of processor time here, and the loader has "
        f"{feeding.workers or 'no'} worker{'s' * (feeding.workers != 1)}. The step itself takes an estimated "
        f"{format_duration(time.step_seconds)} on {time.device}, which would wait for data.",
        feeding.site or course.site,
        advice,
        severity="note",
        evidence={"data_seconds": round(seconds, 4), "step_seconds": time.step_seconds, "workers": feeding.workers},
    )


def _effect(case: Case) -> Effect:
    keeps_up = not any(check(case))
    return Effect(keeps_up, {"keeps_up": keeps_up})


RULE = Rule("data-starves-gpu", __doc__, check, _effect, is_about_machine=True)
