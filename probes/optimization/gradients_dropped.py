"""
Gradients are cleared within an accumulation.

## What is detected
Gradients of the training step's own backward pass that are cleared before any optimizer has stepped, although
those of other batches are applied. A pass from another line, such as a generator's through a discriminator, may be
thrown away.

## Why it hurts
Each step learns from its last batch alone. The other batches are computed for nothing.

## Example
```python
optimizer.zero_grad(); loss.backward()  # bad, where the step comes only every fourth batch
if number % 4 == 0: optimizer.step(); optimizer.zero_grad()  # good
```

## Fix safety
Unsafe, since it changes every update.
"""

import ast
from collections.abc import Iterator

from diagnose.jobs.program import Program
from diagnose.probe import Candidate, Case, Effect, Problem, Rule
from diagnose.records.optimization import Optimizer

from ..source_code import call_at, loops_around
from .loop_code import is_conditional, may_be_forced, moved, optimizers, step_call, step_end


def _candidates(program: Program, optimizer: Optimizer, clear: ast.Call | None) -> Iterator[Candidate]:
    step = step_call(program, optimizer)
    if step is None or clear is None:
        return
    loops = loops_around(program, clear)
    # In a loop over the parts of one batch, the step is rightly outside.
    reads_batches = bool(loops) and isinstance(loops[0], ast.For) and "load" in program.text(loops[0].iter).lower()
    if reads_batches and len(loops_around(program, step)) < len(loops):
        passes = [call for call in program.calls("backward") if loops_around(program, call) == loops]
        if passes:
            yield Candidate("Step after each batch.", moved(program, program.statement(step), passes[-1], after=True))
    yield Candidate(
        "Clear the gradients only after a step.",
        moved(program, program.statement(clear), step_end(program, step), after=True),
    )


def check(case: Case) -> Iterator[Problem]:
    program = case.program
    for subject, optimizer in optimizers(case):
        stack = optimizer.dropped_at
        site = stack[-1] if stack else next(iter(optimizer.step_sites), None)
        clear = call_at(program, site, "zero_grad")
        # A clearing with a condition of its own skips a bad batch, or is out of phase with a forced step.
        if (
            not optimizer.dropped_passes
            or not stack
            or may_be_forced(case, stack)
            or (clear and is_conditional(program, clear))
        ):
            continue
        yield Problem(
            "This clears gradients that no step has applied, so each step learns from its last batch alone.",
            site,
            advice="Call `zero_grad()` only right after `step()`.",
            subject=subject,
            evidence={"steps": optimizer.steps, "passes_thrown_away": optimizer.dropped_passes},
            candidates=list(_candidates(program, optimizer, clear)),
        )


def _effect(case: Case) -> Effect:
    found = case.evidence.optimization.optimizers
    return Effect(any(each.steps for each in found), {"passes_thrown_away": sum(each.dropped_passes for each in found)})


RULE = Rule("optimization-gradients-dropped", __doc__, check, _effect)
