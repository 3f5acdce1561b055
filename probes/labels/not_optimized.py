"""
Gradients are computed and never applied.

## What is detected
In the job's own loop: a new head that gets gradients and is in no optimizer, an optimizer that holds none of the
model's tensors, gradients that are cleared before every step, and an optimizer whose `step` is never called.

## Why it hurts
The loop runs without an error, and those tensors never change.

## Example
```python
loss.backward(); optimizer.zero_grad(); optimizer.step()  # bad
loss.backward(); optimizer.step(); optimizer.zero_grad()  # good
```

## Fix safety
Unsafe, since more tensors learn. Only the order of the statements has an automatic fix.
"""

from collections.abc import Iterator

from diagnose.fixes.editor import Editor, together
from diagnose.jobs.program import Program
from diagnose.probe import Candidate, Case, Effect, Problem, Rule
from diagnose.records.evidence import Run

from ..optimization.tensors_left_out import reordered
from ..shared import subject_of
from ..wording import listed

_CLEARED_TOO_EARLY = ("The gradients are cleared before each optimizer step.", "Call `zero_grad()` after `step()`.")


def _clear_after_step(program: Program) -> Iterator[Candidate]:
    editor = Editor(program)
    for clear in map(program.statement, program.calls("zero_grad")):
        steps = (program.statement(call) for call in program.calls("step") if call.lineno > clear.lineno)
        if step := next((each for each in steps if program.parent(each) is program.parent(clear)), None):
            edits = together(editor.remove_statement(clear), editor.insert_after(step, program.text(clear)))
            yield Candidate("Clear the gradients after the step.", edits)


def _made_later(case: Case) -> list[Candidate]:
    stale = (each for each in case.evidence.optimization.optimizers if each.outsiders)
    return [candidate for each in stale for candidate in reordered(case.program, each)]


def _fault(case: Case, run: Run) -> tuple[str, str] | None:
    """The message and the advice."""
    program = case.program
    learning = [weight for weight in run.weights if weight.has_gradient]
    outside = [weight for weight in learning if not weight.in_optimizer]
    if new := [weight.name for weight in outside if weight.origin == "new"]:
        return f"The new tensors {listed(new)} get gradients, and are in no optimizer.", "Give them to the optimizer."
    if learning and outside == learning and not run.steps_with_gradients:
        return "The optimizer holds none of the tensors that get a gradient.", "Make it after the model is final."
    if learning and run.optimizer_steps and not run.steps_with_gradients:
        return _CLEARED_TOO_EARLY
    # A shortened loop may end before its first step, so the source must lack the call too.
    steps = [call for call in program.calls("step") if "sched" not in program.text(call.func).lower()]
    if learning and not run.trainer and not run.optimizer_steps and not steps and case.evidence.finished:
        return "The optimizer's `step()` is never called.", "Call it after `backward()`."
    return None


def check(case: Case) -> Iterator[Problem]:
    for run in case.evidence.training_runs:
        if run.optimizer and (fault := _fault(case, run)):
            (message, advice), cleared = fault, fault == _CLEARED_TOO_EARLY
            yield Problem(
                message,
                run.backward_site if cleared else run.optimizer.site,
                advice=advice,
                subject=subject_of(case, run),
                evidence={"backward_passes": run.backward_passes, "steps_with_gradients": run.steps_with_gradients},
                candidates=list(_clear_after_step(case.program)) if cleared else _made_later(case),
            )


def _effect(case: Case) -> Effect:
    steps = sum(run.steps_with_gradients for run in case.evidence.training_runs)
    left_out = sum(w.has_gradient and not w.in_optimizer for run in case.evidence.training_runs for w in run.weights)
    return Effect(steps > 0, {"steps_with_gradients": steps, "tensors_left_out": left_out})


RULE = Rule("labels-not-optimized", __doc__, check, _effect, needs_full_shape=True)
