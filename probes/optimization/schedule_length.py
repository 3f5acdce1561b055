"""
A learning rate schedule is not stepped as often as it was built for.

## What is detected
Over the full run: a schedule that is sized in steps and stepped once in each epoch, one that is sized in epochs or
optimizer steps and stepped for each batch, one that is sized in batches and stepped after each accumulation, one that
runs out long before the end, and one that is never stepped. A run that only stops early, such as a smoke test, and a
cosine that is left to repeat, are not reported.

## Why it hurts
The rate stays in its warmup, never decays, or reaches zero early. `OneCycleLR` raises when it runs out.

## Example
```python
for batch in loader: ...; optimizer.step()
scheduler.step()  # bad, if it was built for epochs * len(loader) steps
for batch in loader: ...; optimizer.step(); scheduler.step()  # good
```

## Fix safety
Unsafe, since it changes the learning rate.
"""

import ast
import math
from collections.abc import Iterator
from typing import NamedTuple

from diagnose.fixes.editor import Editor
from diagnose.jobs.program import Program, last_name, string_value
from diagnose.probe import Candidate, Case, Effect, Problem, Rule
from diagnose.records.optimization import Optimizer, Rates, Scheduler

from ..source_code import loops_around, statement_at
from .loop_code import moved, optimizers, step_call, step_end, unseen_steps
from .rates import idle_share, known_rates

_SIZES = ("num_training_steps", "T_max", "total_steps", "total_iters")
_CADENCES = {"step": "optimizer step", "batch": "batch", "epoch": "epoch"}


def _is_about(number: int, other: int | None) -> bool:
    return other is not None and math.isclose(number, other, rel_tol=0.2)


def _meant_for(scheduler: Scheduler, rates: Rates) -> str | None:
    """The unit in which the schedule was sized, if it is stepped in another."""
    size, calls = scheduler.built_for, scheduler.calls
    if not size or not calls or max(size, calls) < 1.5 * min(size, calls):
        return None
    epochs = rates.epoch_steps and math.ceil(rates.total_steps / rates.epoch_steps)
    # A loop that may be left early has no known length, but far fewer epochs than steps all the same.
    if scheduler.cadence == "epoch" and (_is_about(size, rates.total_steps) or _is_about(size, scheduler.batches)):
        return "step"
    if scheduler.cadence == "batch" and _is_about(size, rates.total_steps):
        return "step"
    if scheduler.cadence == "step" and _is_about(size, scheduler.batches) and not rates.is_limit:
        return "batch"
    return "epoch" if scheduler.cadence != "epoch" and size == epochs and size > 1 else None


def _may_step(program: Program, call: ast.Call, scheduler: Scheduler) -> bool:
    """Whether this `x.step()` may step the scheduler. It cannot if `x` was built without it, as an EMA is."""
    made, owner = statement_at(program, scheduler.built.site), getattr(call.func, "value", None)
    built = program.resolve(owner) if isinstance(owner, ast.Name) else None
    if not (isinstance(made, ast.Assign) and isinstance(built, ast.Call) and last_name(built)[:1].isupper()):
        return True
    words = program.text(built)
    return built is made.value or program.text(made.targets[0]) in words or "optim" in words.lower()


class Fault(NamedTuple):
    message: str
    raises: bool = False


def fault(case: Case, optimizer: Optimizer) -> Fault | None:
    scheduler, rates = optimizer.scheduler, known_rates(case, optimizer)
    if scheduler is None or rates is None or scheduler.calls is None:
        return None
    if not scheduler.calls:
        if rates.total_steps <= 1 or any(_may_step(case.program, call, scheduler) for call in unseen_steps(case)):
            return None
        return Fault(f"The scheduler is never stepped, so the learning rate stays at {rates.values[0]:.3g}.")
    size, calls = scheduler.built_for or 0, scheduler.calls
    counts = f"The schedule is built for {size:,} steps, and is stepped {calls:,} times"
    if _meant_for(scheduler, rates) and scheduler.cadence:
        return Fault(f"{counts}: once for each {_CADENCES[scheduler.cadence]}.")
    if not size or rates.is_limit or scheduler.repeats or scheduler.is_resumed:
        return None
    if scheduler.raises_beyond and calls > size and not rates.is_estimated:
        return Fault(f"{counts}, so it raises before the run ends.", raises=True)
    if calls >= max(1.5 * size, size + 2):
        return Fault(f"{counts}, so it runs out after {size / calls:.0%} of the run.")
    return None


def _resized(program: Program, scheduler: Scheduler) -> Iterator[Candidate]:
    editor = Editor(program)
    for call in program.calls_at(scheduler.built.site):
        callee = last_name(call)
        positions = {"T_max": 1} if "Cosine" in callee else {"num_training_steps": 2} if "warmup" in callee else {}
        for name in _SIZES:
            if size := program.argument(call, name, positions.get(name)):
                divisor, rest = divmod(scheduler.built_for or 1, scheduler.calls or 1)
                text = str(scheduler.calls) if rest else f"{editor.operand(size)} // {divisor}"
                yield Candidate(f"Build it for {scheduler.calls:,} steps.", editor.replace(size, text))


def _stepped_by_lightning(program: Program, scheduler: Scheduler) -> Iterator[Candidate]:
    """Lightning steps a scheduler once in each epoch, unless it is told otherwise."""
    editor, made = Editor(program), statement_at(program, scheduler.built.site)
    function = program.scope(made) if made else None
    if not isinstance(function, ast.FunctionDef) or function.name != "configure_optimizers":
        return
    if scheduler.cadence == "epoch":
        interval, summary = "step", "Have it stepped after each optimizer step."
    else:
        interval, summary = "epoch", "Have it stepped once in each epoch."
    for node in ast.walk(function):
        if isinstance(node, ast.Dict) and "scheduler" in map(string_value, node.keys):
            yield Candidate(summary, editor.set_entry(node, "interval", interval))
            return
    for node in ast.walk(function):
        match node:
            case ast.Return(value=ast.Tuple(elts=[_, ast.List(elts=[given])])):
                pass
            case ast.Return(value=ast.Dict() as returned) if "lr_scheduler" in program.entries(returned):
                given = program.entries(returned)["lr_scheduler"].value
            case _:
                continue
        keys = [editor.quote(word, given) for word in ("scheduler", "interval", interval)]
        yield Candidate(summary, editor.replace(given, f"{{{keys[0]}: {program.text(given)}, {keys[1]}: {keys[2]}}}"))


def _candidates(program: Program, optimizer: Optimizer, scheduler: Scheduler, rates: Rates) -> Iterator[Candidate]:
    step, meant_for = step_call(program, optimizer), _meant_for(scheduler, rates)
    end, call = step and step_end(program, step), statement_at(program, scheduler.step_site)
    loops = loops_around(program, step)
    if meant_for in ("step", "epoch"):
        yield from _stepped_by_lightning(program, scheduler)
    if end and not scheduler.calls and isinstance(made := statement_at(program, scheduler.built.site), ast.Assign):
        counts_steps = (scheduler.built_for or 0) > 1.5 * rates.total_steps / (rates.epoch_steps or 1)
        anchor = end if counts_steps or len(loops) < 2 or not rates.values[0] else loops[0]
        yield Candidate(
            "Step the scheduler.", Editor(program).insert_after(anchor, f"{program.text(made.targets[0])}.step()")
        )
    elif end and meant_for == "step":
        yield Candidate("Step the scheduler after each optimizer step.", moved(program, call, end, after=True))
    elif meant_for == "epoch" and len(loops) > 1:
        yield Candidate("Step the scheduler once in each epoch.", moved(program, call, loops[0], after=True))
    if scheduler.calls:
        yield from _resized(program, scheduler)


def check(case: Case) -> Iterator[Problem]:
    for subject, optimizer in optimizers(case):
        scheduler, rates = optimizer.scheduler, optimizer.rates
        if scheduler and rates and (found := fault(case, optimizer)):
            is_moved = _meant_for(scheduler, rates) in ("step", "epoch") and step_call(case.program, optimizer)
            yield Problem(
                found.message,
                scheduler.step_site if is_moved else scheduler.built.site,
                advice="Step the scheduler once after each optimizer step, and build it for the number of those.",
                severity="error" if found.raises or not any(rates.values) else "warning",
                subject=subject,
                evidence=_figures(optimizer) | {"optimizer_steps": rates.total_steps},
                candidates=list(_candidates(case.program, optimizer, scheduler, rates)),
                explains_crash=bool(case.evidence.crash and "Tried to step" in case.evidence.crash.message),
            )


def _figures(optimizer: Optimizer) -> dict[str, int | None]:
    scheduler = optimizer.scheduler
    return {"built_for": scheduler.built_for, "scheduler_steps": scheduler.calls} if scheduler else {}


def _effect(case: Case) -> Effect:
    scheduled = [each for each in case.evidence.optimization.optimizers if each.scheduler and each.rates]
    faulty = [each for each in scheduled if fault(case, each)]
    learns = all(each.rates and idle_share(each.rates) < 1 for each in scheduled)
    return Effect(bool(scheduled) and learns, _figures((faulty or scheduled)[0]) if scheduled else {})


RULE = Rule("optimization-schedule-length", __doc__, check, _effect)
