"""
A batch of training or evaluation does not fit in RAM.

## What is detected
The model runs on a CPU or a Mac, and would fit. But a trace of its worst batch, with the job's data and imports, goes
beyond the RAM. Within the estimate's error of the limit, and on a Mac, which swaps, it is a warning.

## Why it hurts
The kernel kills the process without a traceback, perhaps only when the longest rows come up.

## Example
```python
TrainingArguments(per_device_train_batch_size=32)  # bad
TrainingArguments(per_device_train_batch_size=4, gradient_accumulation_steps=8)  # good
```

## Fix safety
Safe where the effective batch stays the same: a smaller batch with more accumulation, or checkpointing. Unsafe: a
smaller training batch in a loop of your own or where rows affect each other, truncation, lower precision and LoRA.
"""

from collections.abc import Iterator

from diagnose.probe import Case, Problem, Rule
from diagnose.records.sizes import format_size

from .model_code import lighter_steps
from .outlook import HIDES, everything_fits
from .overloads import overload_of


def check(case: Case) -> Iterator[Problem]:
    overload = overload_of(case, "batch")
    if overload and overload.step:
        load, code = overload.step
        trains = load.section.kind == "training"
        yield Problem(
            f"{'Training on' if trains else 'Evaluating'} {load.shape} {overload.share.phase} takes "
            f"{format_size(overload.share.total)}. The job needs {overload.against_limit()}.",
            code.batch_site(),
            advice=overload.advice(
                "Use smaller batches with more gradient accumulation, or checkpointing."
                if trains
                else "Use smaller batches, under `torch.no_grad()`."
            ),
            severity=overload.severity,
            candidates=list(lighter_steps(overload)),
            effect=overload.effect(),
        )


RULE = Rule("host-batch-too-large", __doc__, check, everything_fits, hides=HIDES, ranked=True)
