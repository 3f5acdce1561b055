"""
The model has changed since its optimizer was made.

## What is detected
Tensors that get gradients and are in no optimizer, and that were put into the model or unfrozen after its optimizer
was made. Tensors that the optimizer could have been given, and was not, are taken to be left out on purpose.

## Why it hurts
The new layer stays as it was initialised. The rest learns around it, so the loss still falls.

## Example
```python
optimizer = AdamW(model.parameters()); model.fc = nn.Linear(512, 10)  # bad
model.fc = nn.Linear(512, 10); optimizer = AdamW(model.parameters())  # good
```

## Fix safety
Unsafe, since more tensors learn.
"""

import ast
from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.jobs.program import Program, last_name
from diagnose.probe import Candidate, Case, Effect, Problem, Rule
from diagnose.records.optimization import Optimizer

from ..source_code import statement_at
from ..wording import listed
from .loop_code import moved, optimizers, run_of, step_call


def reordered(program: Program, optimizer: Optimizer) -> Iterator[Candidate]:
    made = statement_at(program, optimizer.built.site)
    sites = [each.made_at for each in optimizer.outsiders if each.made_at]
    change = statement_at(program, max(sites, key=lambda site: site.line, default=None))
    if made and change and program.parent(made) is program.parent(change) and made.lineno < change.lineno:
        summary = "Make the optimizer after the model is final."
        yield Candidate(summary, moved(program, made, change, after=True))
        yield Candidate(summary, moved(program, change, made, after=False))
        step = step_call(program, optimizer)  # The new layer may be put into the model some lines after it was made.
        outer = (
            (each for each in program.ancestors(step) if program.parent(each) is program.parent(made)) if step else ()
        )
        yield Candidate(summary, moved(program, made, next(iter(outer), None), after=False))
    elif (call := program.construction(optimizer.built)) and call.args and not sites:
        chosen = program.resolve(call.args[0])
        whole = [each for each in ast.walk(chosen) if isinstance(each, ast.Call) and last_name(each) == "parameters"]
        if len(whole) == 1 and whole[0] is not chosen:
            edits = Editor(program).replace(call.args[0], program.text(whole[0]))
            yield Candidate("Give the optimizer the frozen tensors too, which it skips until they thaw.", edits)


def _is_reported_by_labels(case: Case, optimizer: Optimizer) -> bool:
    run = run_of(case, optimizer.run)
    return bool(run and any(w.origin == "new" and w.has_gradient and not w.in_optimizer for w in run.weights))


def check(case: Case) -> Iterator[Problem]:
    for subject, optimizer in optimizers(case):
        if optimizer.outsiders and not _is_reported_by_labels(case, optimizer):
            names = [each.name for each in optimizer.outsiders]
            how = "put into the model" if optimizer.outsiders[0].made_at else "unfrozen"
            yield Problem(
                f"{listed(names)} {'were' if len(names) > 1 else 'was'} {how} after this optimizer was made, "
                "and will never change.",
                optimizer.built.site,
                advice="Make the optimizer after the model is final, or call its `add_param_group`.",
                subject=subject,
                evidence={"tensors_left_out": len(names)},
                candidates=list(reordered(case.program, optimizer)),
            )


def _effect(case: Case) -> Effect:
    found = case.evidence.optimization.optimizers
    left_out = sum(len(each.outsiders) for each in found)
    return Effect(any(each.steps for each in found) and not left_out, {"tensors_left_out": left_out})


RULE = Rule("optimization-tensors-left-out", __doc__, check, _effect, hides=("optimization-gradients",))
