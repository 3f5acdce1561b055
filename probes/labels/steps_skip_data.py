"""
Keras's `steps_per_epoch` skips most of the data.

## What is detected
The length of a data set that is batched already is divided by the batch size once more. In a rehearsal, also any
computed value with which all epochs together read under half of the batches. A plain number is taken as deliberate.

## Why it hurts
Nothing warns. Each epoch reads a fraction of the data, and a schedule that was sized for whole epochs never ends.

## Example
```python
model.fit(batches, steps_per_epoch=len(batches) // BATCH_SIZE)  # bad
model.fit(batches)  # good
```

## Fix safety
Unsafe, since the model then trains for longer.
"""

import ast
from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.jobs.program import Program, last_name
from diagnose.probe import Candidate, Case, Effect, Problem, Rule
from diagnose.records.evidence import Fitting

from .keras_code import fed_by, fits


def _divides_twice(program: Program, fit: ast.Call, steps: ast.expr) -> bool:
    feed = fed_by(program, fit)
    size = program.argument(feed, "batch_size", 0 if feed and last_name(feed) == "to_tf_dataset" else 1)
    while isinstance(steps, ast.Call) and last_name(steps) in ("int", "ceil", "floor", "round") and steps.args:
        steps = program.resolve(steps.args[0])
    if size is None or not (isinstance(steps, ast.BinOp) and isinstance(steps.op, ast.FloorDiv | ast.Div)):
        return False
    length, divisor = program.resolve(steps.left), program.resolve(steps.right)
    if not (isinstance(length, ast.Call) and last_name(length) == "len" and length.args):
        return False
    return (
        program.resolve(length.args[0]) is feed
        and ast.dump(divisor) == ast.dump(program.resolve(size))
        and getattr(divisor, "value", None) != 1
    )


def _skips_most(seen: Fitting | None) -> bool:
    return bool(
        seen and seen.batches and seen.steps_per_epoch and 2 * seen.steps_per_epoch * seen.epochs < seen.batches
    )


def check(case: Case) -> Iterator[Problem]:
    program = case.program
    rehearsed = {call: run.fitting for run in case.evidence.runs for call in program.calls_at(run.site)}
    for number, fit in enumerate(fits(program)):
        given, seen = program.keywords(fit).get("steps_per_epoch"), rehearsed.get(fit)
        if given is None or (case.evidence.finished and not seen):
            continue
        steps = program.resolve(given.value)
        is_divided_twice = _divides_twice(program, fit, steps)
        if is_divided_twice or (isinstance(steps, ast.BinOp | ast.Call) and _skips_most(seen)):
            cause = " is divided by the batch size twice, since `len` counts batches. It" * is_divided_twice
            yield Problem(
                f"`steps_per_epoch`{cause} leaves most of the data out of each epoch.",
                program.site(given.value),
                advice="Leave out `steps_per_epoch`, and Keras reads all of the data in each epoch.",
                severity="warning",
                subject=str(number),
                evidence={"steps_per_epoch": seen.steps_per_epoch, "batches": seen.batches} if seen else {},
                candidates=[Candidate("Read all of the data in each epoch.", Editor(program).remove(given))],
            )


def _effect(case: Case) -> Effect:
    runs = [run for run in case.evidence.runs if run.fitting]
    steps = [run.fitting.steps_per_epoch or run.fitting.batches for run in runs if run.fitting]
    return Effect(bool(runs) and all(run.finished for run in runs), {"steps_per_epoch": steps})


RULE = Rule("labels-steps-skip-data", __doc__, check, _effect)
