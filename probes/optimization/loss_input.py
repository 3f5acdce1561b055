"""
A loss that expects log-probabilities gets something else.

## What is detected
The output of a linear layer going into `nll_loss` or `kl_div`, and that of a softmax going into `kl_div`. For a
softmax before `cross_entropy` or `nll_loss`, see `labels-loss-on-probabilities`.

## Why it hurts
The loss goes negative, and can fall for ever without the model getting any better.

## Example
```python
F.kl_div(student.softmax(-1), teacher.softmax(-1))  # bad
F.kl_div(student.log_softmax(-1), teacher.softmax(-1))  # good
```

## Fix safety
Unsafe, since it changes the loss.
"""

import ast
from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.jobs.program import Program, last_name
from diagnose.probe import Candidate, Case, Effect, Problem, Rule
from diagnose.records.optimization import LossInput

from ..shared import trains


def _candidates(program: Program, found: LossInput) -> Iterator[Candidate]:
    editor, summary = Editor(program), "Pass log-probabilities."
    calls = [call for call in program.calls_at(found.site) if len(call.args) >= 2 and "softmax" not in last_name(call)]
    for call in calls[:1]:
        made = program.resolve(call.args[0])
        if found.given == "logits":
            yield Candidate(
                summary, editor.append(call.args[0], f".log_softmax({1 if found.function == 'nll_loss' else -1})")
            )
        elif made is call.args[0] and isinstance(made, ast.Call) and last_name(made) == "softmax":
            yield Candidate(summary, editor.rename_callee(made, "log_softmax"))
        else:
            yield Candidate(summary, editor.append(call.args[0], ".log()"))


def check(case: Case) -> Iterator[Problem]:
    for found in case.evidence.optimization.loss_inputs if case.evidence.training_runs else ():
        yield Problem(
            f"{found.function} expects log-probabilities, and gets {found.given}.",
            found.site,
            advice="Pass it the `log_softmax` of the logits.",
            severity="warning",
            subject=found.function,
            evidence={"loss": found.function, "given": found.given},
            candidates=list(_candidates(case.program, found)),
        )


def _effect(case: Case) -> Effect:
    given = [each.given for each in case.evidence.optimization.loss_inputs]
    return Effect(trains(case) and not given, {"given": given[0] if given else "log-probabilities"})


RULE = Rule("optimization-loss-input", __doc__, check, _effect)
