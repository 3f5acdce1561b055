"""
Evaluation keeps what only a backward pass needs, and does not fit on the device.

## What is detected
The job's own code runs a model with gradients on and never calls `backward`, and that goes beyond the device's
memory.

## Why it hurts
Every activation is kept, and a summed loss holds on to those of all batches. `model.eval()` does not prevent it.

## Example
```python
loss = model(**batch).loss  # bad
with torch.no_grad():
    loss = model(**batch).loss  # good
```

## Fix safety
Safe: no gradient is taken from these passes.
"""

from collections.abc import Iterator

from diagnose.jobs.source import Edit
from diagnose.probe import Candidate, Case, Problem, Rule
from diagnose.records.sizes import format_size

from .job_code import JobCode
from .loads import everything_fits, overloaded


def _without_gradients(code: JobCode) -> list[Edit]:
    call = next(iter(code.program.calls_at(code.section.site)), None)
    if call is None or hasattr(code.program.statement(call), "body"):
        return []
    no_grad, imports = code.editor.imported("torch", "no_grad", call)
    edits = code.editor.enclose(call, f"with {no_grad}():")
    return imports + edits if edits else []


def check(case: Case) -> Iterator[Problem]:
    for load in overloaded(case, "graph"):
        kept = load.section.kept
        each = f" Each turn of the loop adds {format_size(kept.per_turn)}." if kept else ""
        yield Problem(
            f"The model runs here with gradients on, and no backward pass frees its activations.{each} That needs "
            f"{format_size(load.peak.allocated)}, {load.against_limit()}.",
            load.section.site,
            advice="Run it under `torch.no_grad()`.",
            severity=load.severity,
            subject=load.subject,
            evidence=load.figures(),
            candidates=[
                Candidate("Run it without gradients.", _without_gradients(JobCode(case, load.section)), safe=True)
            ],
            effect=load.effect(),
        )


RULE = Rule("device-evaluation-keeps-graph", __doc__, check, everything_fits, hides=("device-",))
