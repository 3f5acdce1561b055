"""
`compute_metrics` fails on what Trainer gives it.

## What is detected
An exception in `compute_metrics`, or a result that is not a dict, on predictions that are made from the labels and
joined from several batches. It is confirmed on the full-shape model.

## Why it hurts
The job stops at its first evaluation, often before its first checkpoint.

## Example
```python
guesses = prediction.predictions.argmax(-1)  # bad, if the model also returns hidden states
guesses = prediction.predictions[0].argmax(-1)  # good
```

## Fix safety
Safe. There is a fix only where the predictions are a tuple and the metrics work on its first item.
"""

import ast
from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.jobs.program import Function, Program, last_name
from diagnose.jobs.source import Edit
from diagnose.probe import Candidate, Case, Problem, Rule
from diagnose.records.evidence import Site

from .calls import failed_metrics, lost_rows, metrics_are_reported, needs_generation


def _take_first(program: Program, function: Function | None) -> list[Edit]:
    editor, nodes = Editor(program), list(ast.walk(function)) if function else []
    for node in nodes:
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Tuple) and isinstance(node.value, ast.Name):
            name = last_name(node.targets[0].elts[0])
            return editor.insert_after(node, f"{name} = {name}[0]")
    reads = [node for node in nodes if isinstance(node, ast.Attribute) and node.attr == "predictions"]
    return [edit for node in reads for edit in editor.append(node, "[0]")]


def _average_classes(program: Program, site: Site | None) -> list[Edit]:
    """Edits every binary metric in the function, since they fail one at a time."""
    scores = ("f1_score", "precision_score", "recall_score", "fbeta_score", "jaccard_score")
    here = program.calls_at(site)
    calls = [call for call in program.calls(*scores, "precision_recall_fscore_support") if here]
    calls = [call for call in calls if program.scope(call) is program.scope(here[0])]
    calls += [call for call in here if last_name(call) == "compute"]
    binary = [call for call in calls if getattr(program.argument(call, "average"), "value", "binary") == "binary"]
    return [edit for call in binary for edit in Editor(program).set_keyword(call, "average", "macro")]


def check(case: Case) -> Iterator[Problem]:
    crash, failed = case.evidence.crash, failed_metrics(case)
    if crash is None or failed is None:
        return
    run, _, call = failed
    if (call.repair or "").startswith("clean") or needs_generation(run, call):
        return
    if lost_rows(call):
        return
    edits: list[Edit] = []
    summary = "Score the logits alone."
    if call.returned:
        message = f"`compute_metrics` returns a {call.returned}, and Trainer needs a dict."
        advice = "Return {name: value}."
    elif call.repair:
        message = f"The predictions are a tuple of {call.outputs} outputs, and `compute_metrics` expects one array."
        advice = "Use the first item, which holds the logits."
        edits = _take_first(case.program, case.program.function_at(call.site))
    elif "multiclass but average='binary'" in crash.message:
        message = "This metric is for two classes, and there are more."
        advice = 'Pass `average="macro"`, or another average.'
        summary, edits = "Average the score over the classes.", _average_classes(case.program, crash.site)
    else:
        message = f"`compute_metrics` fails with {crash.headline}"
        advice = "It gets NumPy arrays for the whole evaluation set, padded with -100 where batches differ in length."
    yield Problem(
        message,
        call.site if call.returned else crash.site,
        advice=advice,
        evidence={"rows": call.label_rows},
        candidates=[Candidate(summary, edits, safe=True)],
        explains_crash=True,
    )


RULE = Rule("eval-metrics-crash", __doc__, check, metrics_are_reported, needs_full_shape=True)
