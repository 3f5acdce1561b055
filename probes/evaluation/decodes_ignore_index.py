"""
`compute_metrics` treats -100 as a token or a class.

## What is detected
`compute_metrics` fails on its inputs, and works once -100 is replaced in them. Labels are padded with -100, and so
are predictions, when generated batches of different lengths are joined.

## Why it hurts
The job fails at its first evaluation. A quick trial with one batch does not show it.

## Example
```python
tokenizer.batch_decode(predictions)  # bad
tokenizer.batch_decode(np.where(predictions != -100, predictions, tokenizer.pad_token_id))  # good
```

## Fix safety
Safe: it changes only evaluation.
"""

import ast
from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.jobs.program import Program, last_name
from diagnose.jobs.source import Edit
from diagnose.probe import Candidate, Case, Problem, Rule

from .calls import failed_metrics, metrics_are_reported

_DECODERS = ("batch_decode", "decode")
_WHERE = {"clean_predictions": "predictions", "clean_labels": "labels", "clean_both": "predictions and labels"}


def _cleaned(program: Program, calls: list[ast.Call]) -> list[Edit]:
    editor, edits = Editor(program), []
    for call in calls:
        if not call.args or not isinstance(call.func, ast.Attribute):
            continue
        ids, pad = editor.operand(call.args[0]), f"{program.text(call.func.value)}.pad_token_id"
        numpy = next((each.asname or "numpy" for each in program.nodes(ast.alias) if each.name == "numpy"), None)
        if numpy and program.bindings(numpy, call):
            text = f"{numpy}.where({ids} != -100, {ids}, {pad})"
        else:
            text = (
                f"[row[row != -100] for row in {ids}]" if last_name(call) == "batch_decode" else f"{ids}[{ids} != -100]"
            )
        edits += editor.replace(call.args[0], text)
    return edits


def check(case: Case) -> Iterator[Problem]:
    program, crash, failed = case.program, case.evidence.crash, failed_metrics(case)
    if crash is None or failed is None:
        return
    *_, metrics = failed
    if (padded := _WHERE.get(metrics.repair or "")) is None:
        return
    here = [call for call in program.calls_at(crash.site) if last_name(call) in _DECODERS]
    nearby = [call for call in program.calls(*_DECODERS) if here and program.scope(call) is program.scope(here[0])]
    summary = "Replace -100 before decoding."
    yield Problem(
        f"The {padded} are padded with -100, and `compute_metrics` fails on that.",
        crash.site,
        advice="Replace -100 with the pad token, or leave those positions out, before you use the ids.",
        evidence={"exception": crash.headline},
        candidates=[Candidate(summary, _cleaned(program, calls), safe=True) for calls in (here, nearby)],
        explains_crash=True,
    )


RULE = Rule("eval-decodes-ignore-index", __doc__, check, metrics_are_reported)
