"""
The Trainer gathers more predictions than the device holds.

## What is detected
With `compute_metrics`, or in `predict`, a Trainer keeps every row's logits on the device, and needs twice their size
to add a batch. The traced batches are extrapolated to the whole evaluation set.

## Why it hurts
Logits over a vocabulary take about 200 KB for each token. The job trains, and fails late in its first evaluation,
whatever the batch size.

## Example
```python
Trainer(..., compute_metrics=accuracy)  # bad for a language model
Trainer(..., compute_metrics=accuracy, preprocess_logits_for_metrics=lambda logits, _: logits.argmax(-1))  # good
```

## Fix safety
Safe: it changes only evaluation. The arg max is moved ahead only if `compute_metrics` takes one itself and uses the
scores no further. Otherwise the logits go to RAM after each batch, which must then hold them twice.
"""

import ast
from collections.abc import Iterator

from diagnose.fixes.editor import together
from diagnose.jobs.program import Function, last_name
from diagnose.jobs.source import Edit
from diagnose.probe import Candidate, Case, Problem, Rule
from diagnose.sizes import format_size

from .job_code import JobCode
from .loads import everything_fits, overloaded

_REDUCE = "lambda logits, _: (logits[0] if isinstance(logits, tuple) else logits).argmax(-1)"
_USES_SCORES = ("softmax", "log_softmax", "exp", "topk", "argsort", "argpartition", "cross_entropy", "CrossEntropyLoss")


def _reduced_early(code: JobCode) -> list[Edit]:
    program, trainer = code.program, code.trainer
    given = trainer.given("compute_metrics") if trainer else None
    function = (program.definition(given) or given) if given else None
    if trainer is None or trainer.call is None or not isinstance(function, Function):
        return []
    calls = [node for node in ast.walk(function) if isinstance(node, ast.Call)]
    choices = [call for call in calls if last_name(call) == "argmax"]
    needs_scores = any(last_name(call) in _USES_SCORES for call in calls) or program.calls("predict")
    if len(choices) != 1 or needs_scores or trainer.given("preprocess_logits_for_metrics"):
        return []
    call = choices[0]
    is_method = isinstance(call.func, ast.Attribute) and program.qualified(call.func) is None
    scores = call.func.value if is_method and isinstance(call.func, ast.Attribute) else next(iter(call.args), None)
    if scores is None:
        return []
    # The vocabulary's axis is gone, so a slice that names it must drop it too.
    text = code.editor.operand(scores)
    if (
        isinstance(scores, ast.Subscript)
        and isinstance(scores.slice, ast.Tuple)
        and program.text(scores.slice.elts[-1]) == ":"
    ):
        text = f"{program.text(scores.value)}[{', '.join(map(program.text, scores.slice.elts[:-1]))}]"
    return together(
        code.editor.replace(call, text), code.editor.add_keyword(trainer.call, "preprocess_logits_for_metrics", _REDUCE)
    )


def check(case: Case) -> Iterator[Problem]:
    for load in overloaded(case, "predictions"):
        code, rows = JobCode(case, load.section), load.section.held_rows
        size = format_size(load.peak.categories["predictions"])
        yield Problem(
            f"The Trainer gathers the predictions for {rows:,} rows on the device. That takes {size}, and "
            f"{format_size(load.peak.allocated)} in all, {load.against_limit()}.",
            code.trainer.given_site("compute_metrics") if code.trainer else load.section.site,
            advice="Reduce the logits with `preprocess_logits_for_metrics`, or set `eval_accumulation_steps`.",
            severity=load.severity,
            subject=load.subject,
            evidence=load.figures(),
            candidates=[
                Candidate("Take the arg max of each batch's logits at once.", _reduced_early(code), safe=True),
                Candidate(
                    f"Move the predictions to RAM after each batch. They then need {size} there.",
                    code.trainer.set(eval_accumulation_steps=1) if code.trainer else [],
                    safe=True,
                ),
            ],
            effect=load.effect(whole=True),
        )


RULE = Rule("device-gathered-predictions", __doc__, check, everything_fits)
