"""
Gradient clipping does not act on the gradients that the step applies.

## What is detected
A call of `clip_grad_norm_` or `clip_grad_value_` that never meets new gradients, because it comes before the
backward pass or after the step, or is given a used-up generator. Also one that meets gradients which a loss scaler
has not unscaled.

## Why it hurts
In the first cases nothing is clipped. In the last, gradients are clipped while they are some 65,536 times too large,
and unscaling then leaves next to nothing.

## Example
```python
clip_grad_norm_(model.parameters(), 1.0); loss.backward(); optimizer.step()  # bad
loss.backward(); clip_grad_norm_(model.parameters(), 1.0); optimizer.step()  # good
```

## Fix safety
Unsafe, since it changes the updates.
"""

import ast
from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.probe import Candidate, Case, Effect, Problem, Rule
from diagnose.records.optimization import Clip

from ..source_code import statement_at
from .loop_code import moved, step_call, stepped_name


def _candidates(case: Case, clip: Clip) -> Iterator[Candidate]:
    program, editor = case.program, Editor(case.program)
    statement = statement_at(program, clip.site)
    if clip.on_nothing:
        given = next((call.args[0] for call in program.calls_at(clip.site) if call.args), None)
        if given and isinstance(made := program.resolve(given), ast.Call | ast.GeneratorExp) and made is not given:
            yield Candidate("Keep the tensors in a list.", editor.replace(made, f"list({program.text(made)})"))
        return
    steps = filter(None, (step_call(program, each) for each in case.evidence.optimization.optimizers))
    for step in sorted(steps, key=lambda step: abs(step.lineno - clip.site.line)):
        name = stepped_name(program, step)
        owner = program.text(step.func).rpartition(".")[0]
        unscale = f"{owner}.unscale_({name})" if owner != name else ""
        unscaling = next(iter(program.calls("unscale_")), None)
        summary = (
            "Unscale the gradients before they are clipped."
            if clip.on_scaled_gradients
            else "Clip right before the step."
        )
        yield Candidate(summary, moved(program, statement, step, after=False, ahead="" if unscaling else unscale))


def _fault(clip: Clip) -> tuple[str, str] | None:
    if clip.on_nothing == clip.calls:
        return "This clips nothing, since it is given no tensors.", "Pass a list, or call `parameters()` anew."
    if not clip.on_new_gradients:
        return (
            "This clips nothing that a step applies, since it does not come between the backward pass and the step.",
            "Clip after `backward()` and before `step()`.",
        )
    if clip.on_scaled_gradients:
        return "This clips gradients that are still scaled up.", "Call the scaler's `unscale_(optimizer)` first."
    return None


def check(case: Case) -> Iterator[Problem]:
    if not any(run.steps_with_gradients for run in case.evidence.runs):
        return
    clips = case.evidence.optimization.clips
    in_place = any(clip.on_new_gradients for clip in clips)
    for number, clip in enumerate(clips):
        statement = statement_at(case.program, clip.site)
        only_measures = in_place and not clip.on_new_gradients and not isinstance(statement, ast.Expr)
        if (fault := _fault(clip)) and not only_measures:
            yield Problem(
                fault[0],
                clip.site,
                advice=fault[1],
                severity="error" if clip.on_scaled_gradients else "warning",
                subject=str(number),
                evidence={"calls": clip.calls, "calls_on_true_gradients": _in_place(clip)},
                candidates=list(_candidates(case, clip)),
            )


def _in_place(clip: Clip) -> int:
    return clip.on_new_gradients - clip.on_scaled_gradients


def _effect(case: Case) -> Effect:
    calls = sum(map(_in_place, case.evidence.optimization.clips))
    return Effect(calls > 0, {"calls_on_true_gradients": calls})


RULE = Rule("optimization-clip-misplaced", __doc__, check, _effect)
