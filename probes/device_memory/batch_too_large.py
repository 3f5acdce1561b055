"""
A training batch does not fit on the device.

## What is detected
The model fits, but a trace of the job's own loop on its worst batch goes beyond the device's memory. Within a
tenth of that limit it may not fit, which is a warning.

## Why it hurts
The job runs out of memory, often only in its second step, when the optimizer's state exists.

## Example
```python
TrainingArguments(per_device_train_batch_size=96)  # bad
TrainingArguments(per_device_train_batch_size=24, gradient_accumulation_steps=4)  # good
```

## Fix safety
Safe where the effective batch stays the same: a smaller batch with more accumulation, checkpointing, Liger's fused
loss if it is installed, activations in RAM, or the cached form of a sentence-transformers loss. Unsafe: a smaller
batch in a loop of your own or where rows affect each other, as in batch normalisation or a contrastive loss;
truncation; lower precision; and LoRA.
"""

from collections.abc import Iterator

from diagnose.probe import Case, Problem, Rule
from diagnose.records.sizes import format_size

from .job_code import JobCode
from .loads import everything_fits, overloaded
from .search import Search


def check(case: Case) -> Iterator[Problem]:
    for load in overloaded(case, "batch"):
        code = JobCode(case, load.section)
        search = Search(load, code)
        yield Problem(
            f"Training on {load.shape} needs {format_size(load.peak.allocated)}, {load.against_limit()}.",
            code.batch_site(),
            advice=search.advice("Checkpointing, shorter rows and half precision each save more."),
            severity=load.severity,
            subject=load.subject,
            evidence=load.figures(),
            candidates=search.candidates(),
            effect=load.effect(),
        )


RULE = Rule("device-batch-too-large", __doc__, check, everything_fits, hides=("device-",), ranked=True)
