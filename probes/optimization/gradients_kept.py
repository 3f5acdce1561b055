"""
Gradients are not cleared between optimizer steps.

## What is detected
A backward pass that adds to gradients which a step has applied already. The gradients themselves are looked at, so
any way of clearing them counts, and accumulating several batches for one step is not reported.

## Why it hurts
Each step applies the sum of all gradients so far. The loss may still fall at first.

## Example
```python
loss.backward(); optimizer.step()  # bad
loss.backward(); optimizer.step(); optimizer.zero_grad()  # good
```

## Fix safety
Unsafe, since it changes every update.
"""

from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.probe import Candidate, Case, Effect, Problem, Rule
from diagnose.records.optimization import Optimizer

from .loop_code import is_conditional, may_be_forced, optimizers, step_call, step_end, stepped_name


def _keeps_gradients(case: Case, optimizer: Optimizer) -> bool:
    if not may_be_forced(case, optimizer.step_sites):
        return optimizer.stale_steps > 0
    # A step that the rehearsal forced is out of phase with a clearing that has a condition of its own.
    has_own_condition = any(is_conditional(case.program, call) for call in case.program.calls("zero_grad"))
    return optimizer.stale_passes > 0 and not optimizer.clearings and not has_own_condition


def check(case: Case) -> Iterator[Problem]:
    program = case.program
    for subject, optimizer in optimizers(case):
        if _keeps_gradients(case, optimizer):
            step = step_call(program, optimizer)
            name = stepped_name(program, step) if step else None
            edits = (
                Editor(program).insert_after(step_end(program, step), f"{name}.zero_grad()") if step and name else []
            )
            yield Problem(
                "The gradients are not cleared after this step, so the next one applies them again.",
                optimizer.step_sites[0] if optimizer.step_sites else optimizer.built.site,
                advice="Call the optimizer's `zero_grad()` after each `step()`.",
                subject=subject,
                evidence={"steps": optimizer.steps, "passes_onto_old_gradients": optimizer.stale_passes},
                candidates=[Candidate("Clear the gradients after each step.", edits)],
            )


def _effect(case: Case) -> Effect:
    found = case.evidence.optimization.optimizers
    return Effect(
        any(each.clearings for each in found), {"passes_onto_old_gradients": sum(e.stale_passes for e in found)}
    )


RULE = Rule("optimization-gradients-kept", __doc__, check, _effect)
