"""
Trainer drops a column that the job's own code looks for.

## What is detected
A column that `remove_unused_columns` strips, and that the job's collator, transform, `compute_loss` or `forward`
then tries to read.

## Why it hurts
Reading it raises a KeyError. Worse, `inputs.pop("weight", None)` quietly takes its fallback for the whole run.

## Example
```python
TrainingArguments("out")  # bad: compute_loss reads inputs["weight"]
TrainingArguments("out", remove_unused_columns=False)  # good
```

## Fix safety
Unsafe, since the column starts to affect the loss.
"""

import ast
from collections.abc import Iterator

from diagnose.fixes.editor import together
from diagnose.jobs.program import Program, string_value
from diagnose.probe import Candidate, Case, Effect, Problem, Rule
from diagnose.records.evidence import Run, TrainerSetup

from ..shared import crash_text, subject_of, trainer_runs
from ..wording import listed_as_code
from .effects import gradients_flow


def _is_read(program: Program, key: ast.Constant) -> bool:
    parent = program.parent(key)
    if isinstance(parent, ast.Subscript):
        return isinstance(parent.ctx, ast.Load)
    if isinstance(parent, ast.Compare):
        test = program.parent(parent)
        discards = isinstance(test, ast.If) and all(isinstance(each, ast.Delete | ast.Expr) for each in test.body)
        return parent.left is key and isinstance(parent.ops[0], ast.In) and not discards
    if isinstance(parent, ast.Call) and isinstance(parent.func, ast.Attribute) and parent.args[:1] == [key]:
        return parent.func.attr in ("get", "pop") and not isinstance(program.parent(parent), ast.Expr)
    return False


def _wanted(case: Case, run: Run, setup: TrainerSetup) -> dict[str, ast.Constant]:
    functions = filter(None, map(case.program.function_at, setup.batch_readers))
    keys = [node for function in functions for node in ast.walk(function) if isinstance(node, ast.Constant)]
    lost = set(setup.dropped_columns) - set(run.batch_keys)
    return {
        name: key for key in keys[::-1] if (name := string_value(key)) in lost and name and _is_read(case.program, key)
    }


def check(case: Case) -> Iterator[Problem]:
    for run, setup, code in trainer_runs(case):
        wanted, crash = _wanted(case, run, setup), crash_text(case, run)
        named = [name for name in setup.dropped_columns if crash == f"KeyError: {name!r}"]
        all_dropped = "No columns in the dataset match" in crash and bool(setup.batch_readers)
        names = sorted({*wanted, *named})
        if not names:
            continue
        keep = code.set(remove_unused_columns=False)
        candidates = [Candidate("Keep the data set's columns.", keep)]
        if (others := [name for name in setup.dropped_columns if name not in names]) and code.call:
            ways = code.transform_data(f".remove_columns({code.editor.literal(others, code.call)})")
            summary = "Keep the columns that the job uses, and remove the others."
            candidates += [Candidate(summary, together(keep, way)) for way in ways]
        read_at = wanted.get(names[0])
        yield Problem(
            f"Trainer drops {listed_as_code(names)} before this code can read it, "
            "because the model's `forward` has no parameter of that name.",
            case.program.site(read_at) if read_at else code.setting_site("remove_unused_columns"),
            advice="Set `remove_unused_columns=False`, and remove the columns that the collator cannot batch.",
            subject=subject_of(case, run),
            evidence={"dropped_columns": setup.dropped_columns, "batch_keys": run.batch_keys},
            candidates=candidates,
            explains_crash=bool(named) or all_dropped or (bool(crash) and not run.backward_passes and "None" in crash),
        )


def _effect(case: Case) -> Effect:
    keys = [key for run in case.evidence.training_runs for key in run.batch_keys]
    return Effect(gradients_flow(case).seen, {"batch_keys": list(dict.fromkeys(keys))})


RULE = Rule("labels-column-dropped", __doc__, check, _effect)
