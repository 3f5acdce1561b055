"""
`compute_metrics` gets fewer predictions than labels.

## What is detected
Predictions and labels with different numbers of rows. Unless the outputs are a dict, Trainer takes their first item
for the loss and drops it, so a bare logits tensor loses the first row of every batch.

## Why it hurts
The metrics fail at the first evaluation, or are computed on rows that do not line up.

## Example
```python
return (loss, logits) if return_outputs else loss  # bad
return (loss, {"logits": logits}) if return_outputs else loss  # good
```

## Fix safety
Safe: only evaluation reads these outputs.
"""

import ast
from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.jobs.program import Program
from diagnose.probe import Candidate, Case, Problem, Rule

from ..shared import subject_of
from .calls import evaluations, lost_rows, metrics_are_reported


def _returned_outputs(program: Program) -> list[ast.expr]:
    methods = [each for each in program.nodes(ast.FunctionDef) if each.name == "compute_loss"]
    returns = [node for method in methods for node in ast.walk(method) if isinstance(node, ast.Return)]
    return [
        pair.elts[1]
        for node in returns
        for pair in ast.walk(node)
        if isinstance(pair, ast.Tuple) and len(pair.elts) == 2
    ]


def check(case: Case) -> Iterator[Problem]:
    program, editor = case.program, Editor(case.program)
    for run, _, _, evaluation in evaluations(case):
        call = evaluation.metrics
        if call is None or not lost_rows(call):
            continue
        outputs = _returned_outputs(program)
        if not outputs and call.returned:  # The job reduces its predictions itself.
            continue
        wrapped = [f"{{{editor.quote('logits', each)}: {program.text(each)}}}" for each in outputs]
        edits = [edit for each, text in zip(outputs, wrapped, strict=True) for edit in editor.replace(each, text)]
        yield Problem(
            f"`compute_metrics` gets {call.prediction_rows} predictions for {call.label_rows} labels."
            + (" Trainer drops the first item of outputs that are not a dict." if outputs else ""),
            program.site(outputs[0]) if outputs else call.site,
            advice="Return the model's outputs as a dict, with one row of predictions for each example.",
            subject=subject_of(case, run),
            candidates=[Candidate("Return the outputs as a dict.", edits, safe=True)],
            explains_crash=evaluation.keys is None and case.evidence.crash is not None,
        )


RULE = Rule("eval-rows-lost", __doc__, check, metrics_are_reported)
