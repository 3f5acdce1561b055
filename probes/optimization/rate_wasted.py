"""
The learning rate is zero, or still warming up, for most of the run.

## What is detected
Over the full run: a warmup that takes over 60% of the steps, and a rate that is under a ten-thousandth of its peak
for half of them. In a smoke test, which is cut to at most 20 steps or has fewer than 4, it is only a note. How high
the rate is, is not judged.

## Why it hurts
Most of the run's time teaches the model little or nothing.

## Example
```python
TrainingArguments(warmup_steps=500)  # bad, in a run of 120 steps
TrainingArguments(warmup_steps=12)  # good
```

## Fix safety
Unsafe, since it changes the learning rate.
"""

from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.probe import Candidate, Case, Effect, Problem, Rule
from diagnose.records.evidence import Site
from diagnose.records.optimization import Optimizer, Rates

from ..shared import code_of
from ..source_code import loops_around, statement_at
from . import schedule_length
from .loop_code import moved, optimizers, run_of, step_call
from .rates import idle_share, known_rates, warmup_share

_MOST_WARMUP, _MOST_IDLE = 0.6, 0.5
_SMOKE_STEPS, _FEWEST_STEPS = 20, 4


def _shorter_warmup(case: Case, optimizer: Optimizer, rates: Rates) -> tuple[Site | None, list[Candidate]]:
    program, editor, scheduler = case.program, Editor(case.program), optimizer.scheduler
    site, steps = (scheduler or optimizer).built.site, max(rates.total_steps // 10, 1)
    summary = f"Warm up for {steps:,} of the {rates.total_steps:,} steps."
    for call in program.calls_at(site):
        if given := program.argument(call, "num_warmup_steps", 1 if "warmup" in program.callee(call) else None):
            named = "num_warmup_steps" in program.keywords(call)
            edits = editor.set_keyword(call, "num_warmup_steps", steps) if named else editor.replace(given, str(steps))
            return site, [Candidate(summary, edits)]
    run = run_of(case, optimizer.run)
    if run and (code := code_of(case, run)) and site == run.site:
        by_ratio = code.is_given("warmup_ratio") and not code.is_given("warmup_steps")
        edits = code.set(warmup_ratio=0.1) if by_ratio else code.set(warmup_steps=steps)
        return code.setting_site("warmup_steps", "warmup_ratio"), [Candidate(summary, edits)]
    return site, []


def _slower_decay(case: Case, optimizer: Optimizer) -> tuple[Site | None, list[Candidate]]:
    program, scheduler, run = case.program, optimizer.scheduler, run_of(case, optimizer.run)
    if run and (code := code_of(case, run)) and optimizer.built.site == run.site:
        return code.setting_site("learning_rate", "lr_scheduler_type"), []
    step = step_call(program, optimizer)
    loops = loops_around(program, step)
    if scheduler and scheduler.cadence != "epoch" and scheduler.step_site and len(loops) > 1:
        edits = moved(program, statement_at(program, scheduler.step_site), loops[0], after=True)
        return scheduler.step_site, [Candidate("Step the scheduler once in each epoch.", edits)]
    return (scheduler or optimizer).built.site, []


def _wasted(optimizer: Optimizer, rates: Rates) -> tuple[float, float]:
    """The shares of warmup and of idling that are certain."""
    if optimizer.scheduler and (optimizer.scheduler.is_resumed or not optimizer.scheduler.calls):
        return 0, 0
    idle = idle_share(rates)
    # A loop that is left early may end before the rate does, though not within its first epoch.
    is_certain = not rates.is_limit or idle == 1 or (1 - idle) * rates.total_steps < (rates.epoch_steps or 0) / 2
    return warmup_share(rates), idle * is_certain


def check(case: Case) -> Iterator[Problem]:
    for subject, optimizer in optimizers(case):
        rates = known_rates(case, optimizer)
        if rates is None or rates.total_steps < 2 or schedule_length.fault(case, optimizer):
            continue
        warmup, idle = _wasted(optimizer, rates)
        steps = f"the run's {'at most ' * rates.is_limit}{rates.total_steps:,} steps"
        if warmup > _MOST_WARMUP:
            reached = f"only reaches {max(rates.values):.3g} of {rates.nominal:.3g} in {steps}"
            how = f"is still warming up at the end, and {reached}"
            message = f"The learning rate {how if warmup == 1 else f'warms up for {warmup:.0%} of {steps}'}."
            advice = "Warm up for about a tenth of the steps."
            site, candidates = _shorter_warmup(case, optimizer, rates)
        elif idle >= _MOST_IDLE:
            message = f"The learning rate is {'next to ' * (rates.values[-1] > 0)}zero for {idle:.0%} of {steps}."
            advice = "Check the rate, and whether the schedule counts epochs or steps."
            site, candidates = _slower_decay(case, optimizer)
        else:
            continue
        is_smoke_test = rates.total_steps < _FEWEST_STEPS or (
            rates.is_step_count_set and rates.total_steps <= _SMOKE_STEPS
        )
        yield Problem(
            message,
            site,
            advice=advice,
            severity="note" if is_smoke_test and any(rates.values) else "warning",
            subject=subject,
            evidence={"steps": rates.total_steps, "highest_rate": max(rates.values), "last_rate": rates.values[-1]},
            candidates=candidates,
        )


def _effect(case: Case) -> Effect:
    shares = [_wasted(each, each.rates) for each in case.evidence.optimization.optimizers if each.rates]
    warmup, idle = (max((each[part] for each in shares), default=1) for part in (0, 1))
    return Effect(
        warmup <= _MOST_WARMUP and idle < _MOST_IDLE, {"warming_up": f"{warmup:.0%}", "at_zero": f"{idle:.0%}"}
    )


RULE = Rule("optimization-rate-wasted", __doc__, check, _effect)
