"""
A loss scaler's calls are out of order.

## What is detected
With a `GradScaler` that is on in the real run: an optimizer that steps on scaled gradients, a step through the scaler
after a backward pass that was not scaled, `unscale_` twice for one step, and a missing `update()`.

## Why it hurts
The first applies gradients that are some 65,536 times too large, and does not skip those that overflowed. The others
raise on a GPU, and pass on a CPU, where the scaler is off.

## Example
```python
scaler.scale(loss).backward(); optimizer.step()  # bad
scaler.scale(loss).backward(); scaler.step(optimizer); scaler.update()  # good
```

## Fix safety
Unsafe, since it changes the updates.
"""

import ast
from collections.abc import Iterator

from diagnose.fixes.editor import Editor, together
from diagnose.jobs.program import Program
from diagnose.jobs.source import Edit
from diagnose.probe import Candidate, Case, Effect, Problem, Rule
from diagnose.records.optimization import ScalerMisuse

from ..source_code import call_at, receiver
from .loop_code import may_be_forced, moved

_WORDS = {
    "not unscaled": ("This step applies gradients that are still scaled up.", "Step through the scaler."),
    "not scaled": (
        "The scaler has not scaled any loss, so on a GPU this raises.",
        "Scale the loss for its backward pass.",
    ),
    "unscaled twice": (
        "This unscales twice for one step, so on a GPU it raises.",
        "Unscale once, right before the step.",
    ),
    "not updated": (
        "The scaler is not updated after its step, so on a GPU this raises.",
        "Update the scaler after each step.",
    ),
}


def _edits(program: Program, misuse: ScalerMisuse) -> list[Edit]:
    editor, here = Editor(program), call_at(program, misuse.stack[-1], "step", "unscale_")
    scaler = next((program.text(call.func).rpartition(".")[0] for call in program.calls("scale")), None)
    if here is None or not isinstance(here.func, ast.Attribute):
        return []
    owner = program.text(here.func.value)
    steps = [call for call in program.calls("step") if program.text(call.func) == f"{owner}.step"]
    if misuse.fault == "not unscaled":
        updates = any(program.text(call.func) == f"{scaler}.update" for call in program.calls("update"))
        parts = [editor.replace(here, f"{scaler}.step({owner})")]
        if not updates:
            parts.append(editor.insert_after(here, f"{scaler}.update()"))
        return together(*parts) if scaler else []
    if misuse.fault == "not scaled":
        losses = filter(None, map(receiver, program.calls("backward")))
        return [edit for loss in losses for edit in editor.replace(loss, f"{owner}.scale({program.text(loss)})")]
    if misuse.fault == "not updated":
        return editor.insert_after(steps[-1], f"{owner}.update()") if steps else []
    statement = program.statement(here)
    clips = [program.statement(call) for call in program.calls("clip_grad_norm_", "clip_grad_value_")]
    beside = [each for each in clips if program.parent(each) is program.parent(statement)]
    if steps and beside:
        clip = moved(program, beside[0], steps[0], after=False, ahead=program.text(statement))
        return together(editor.remove_statement(statement), clip)
    return moved(program, statement, next(iter(clips + [program.statement(each) for each in steps]), None), after=False)


def check(case: Case) -> Iterator[Problem]:
    for misuse in case.evidence.optimization.scaler_misuses[:1]:  # The others may follow from it.
        if misuse.stack and not (misuse.fault == "unscaled twice" and may_be_forced(case, misuse.stack)):
            message, advice = _WORDS[misuse.fault]
            crash = case.evidence.crash
            yield Problem(
                message,
                misuse.stack[-1],
                advice=advice,
                subject=misuse.fault,
                evidence={"fault": misuse.fault},
                candidates=[Candidate(advice, _edits(case.program, misuse))],
                explains_crash=crash is not None and crash.site == misuse.stack[-1],
            )


def _effect(case: Case) -> Effect:
    seen = case.evidence.optimization
    return Effect(seen.scaled_steps > 0 and not seen.scaler_misuses, {"calls_out_of_order": len(seen.scaler_misuses)})


RULE = Rule("optimization-scaler-misused", __doc__, check, _effect)
