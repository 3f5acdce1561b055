"""
A loss that expects logits is given probabilities.

## What is detected
The result of a softmax going into `cross_entropy` or `nll_loss`, or that of a sigmoid going into
`binary_cross_entropy_with_logits`.

## Why it hurts
The activation is applied twice. Gradients shrink, and the loss cannot fall below a floor.

## Example
```python
F.cross_entropy(logits.softmax(-1), labels)  # bad
F.cross_entropy(logits, labels)  # good
```

## Fix safety
Unsafe, since it changes the loss. It is offered only where the activation is taken just for the loss.
"""

import ast
from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.jobs.program import Program, last_name
from diagnose.jobs.source import Edit
from diagnose.probe import Candidate, Case, Problem, Rule
from diagnose.records.evidence import Loss

from ..shared import subject_of
from .effects import loss_is_computed
from .label_code import loss_call

_APPLIED_TWICE = {
    ("softmax", "cross_entropy"),
    ("softmax", "nll_loss"),
    ("sigmoid", "binary_cross_entropy_with_logits"),
}


def _use_logits(program: Program, loss: Loss) -> list[Edit]:
    call = loss_call(program, loss)
    made = program.resolve(call.args[0]) if call else None
    if (
        call is None
        or not isinstance(made, ast.Call)
        or last_name(made) != loss.activation
        or loss.function == "nll_loss"
    ):
        return []
    is_method = isinstance(made.func, ast.Attribute) and not program.qualified(made.func)
    logits = made.func.value if isinstance(made.func, ast.Attribute) and is_method else next(iter(made.args), None)
    return Editor(program).replace(call.args[0], program.text(logits)) if logits else []


def check(case: Case) -> Iterator[Problem]:
    for run in case.evidence.training_runs:
        for loss in run.losses:
            if (loss.activation, loss.function) in _APPLIED_TWICE:
                expected = "log-probabilities" if loss.function == "nll_loss" else "logits"
                yield Problem(
                    f"{loss.function} expects {expected}, and gets the result of a {loss.activation}.",
                    loss.site,
                    advice=f"Pass {expected} to the loss, and apply the {loss.activation} only to read predictions.",
                    severity="warning",
                    subject=subject_of(case, run),
                    candidates=[Candidate("Pass the logits.", _use_logits(case.program, loss))],
                )


RULE = Rule("labels-loss-on-probabilities", __doc__, check, loss_is_computed)
