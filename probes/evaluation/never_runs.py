"""
Evaluation is asked for and never happens.

## What is detected
A Trainer with `eval_steps`, `do_eval` or an evaluation set whose full run holds no evaluation, because
`eval_strategy` is not set or `eval_delay` outlasts the run. In the job's own loop: an `if step % n == 0` around
evaluation, with `n` beyond the last step. An explicit `eval_strategy="no"` is taken as deliberate. Under
Lightning: validation data without a `validation_step`, a misnamed hook, or `check_val_every_n_epoch` beyond the run.

## Why it hurts
Nothing warns. The run ends without one validation figure.

## Example
```python
TrainingArguments("out", do_eval=True, eval_steps=50)  # bad
TrainingArguments("out", eval_strategy="steps", eval_steps=50)  # good
```

## Fix safety
Safe: evaluation does not change what is learnt.
"""

import ast
from collections.abc import Iterator

from diagnose.fixes.trainer_code import TrainerCode
from diagnose.probe import Candidate, Case, Effect, Problem, Rule
from diagnose.records.evidence import Schedule, Site, TrainerSetup

from ..shared import is_never_taken, subject_of, trainer_runs
from .lightning import skipped_validations
from .schedule import describe_schedule, describe_schedules


def _request(case: Case, setup: TrainerSetup, code: TrainerCode) -> str | None:
    """What shows that the user wants an evaluation that is switched off."""
    program, arguments = case.program, setup.arguments
    attributes = [(node.attr, isinstance(node.ctx, ast.Store)) for node in program.nodes(ast.Attribute)]
    explicit = code.is_given("eval_strategy")
    # An obsolete spelling is the setup probe's finding.
    handled = any(name == "should_evaluate" or (stored and name.endswith("_strategy")) for name, stored in attributes)
    if explicit or handled or not setup.has_eval_data:
        return None
    if arguments.get("eval_steps"):
        return "`eval_steps` is set"
    if any(run.evaluations for run in case.evidence.runs) or case.evidence.inferences or not case.evidence.finished:
        return None
    if arguments.get("do_eval"):
        return "`do_eval` is set"
    optional = any(name in ("evaluate", "predict") for name, _ in attributes) or code.arguments_call is None
    return None if optional else "The Trainer has an evaluation set"


def _delayed(code: TrainerCode, schedule: Schedule) -> tuple[str, str, Candidate]:
    unit = "epochs" if schedule.strategy == "epoch" else "steps"
    message = f"`eval_delay` is {schedule.delay:g} {unit}, which outlasts the run, so evaluation never happens."
    return message, "Lower `eval_delay`.", Candidate("Remove the delay.", code.set(eval_delay=0), safe=True)


def check(case: Case) -> Iterator[Problem]:
    for run, setup, code in trainer_runs(case):
        schedule = run.schedule
        if schedule is None or schedule.evaluations or any(each.kind == "scheduled" for each in run.evaluations):
            continue
        if schedule.strategy != "no" and not schedule.delay:
            continue  # The interval is too long, which is `eval-too-rare`.
        if schedule.strategy != "no" and not case.evidence.lengths_unknown:
            message, advice, candidate = _delayed(code, schedule)
        elif schedule.strategy == "no" and (request := _request(case, setup, code)):
            strategy = "steps" if setup.arguments.get("eval_steps") else "epoch"
            unset = "is not" if request.endswith("is set") else "is not set"
            message = f"{request}, but `eval_strategy` {unset}, so training never evaluates."
            advice = f'Set `eval_strategy="{strategy}"`, or `eval_strategy="no"` if that is what you want.'
            candidate = Candidate(f"Evaluate by {strategy}.", code.set(eval_strategy=strategy), safe=True)
        else:
            continue
        yield Problem(
            message,
            code.setting_site("eval_delay", "eval_steps", "do_eval"),
            advice=advice,
            severity="warning",
            subject=subject_of(case, run),
            evidence={"schedule": describe_schedule(schedule)},
            candidates=[candidate],
        )
    yield from skipped_validations(case)
    yield from _in_own_loop(case)


def _in_own_loop(case: Case) -> Iterator[Problem]:
    evidence = case.evidence
    for branch in evidence.branches:
        if not is_never_taken(case, branch):
            continue
        lines = {Site(branch.site.file, line) for line in range(branch.site.line, branch.last_line + 1)}
        if evidence.inferences and all(lines.intersection(inference.stack) for inference in evidence.inferences):
            yield Problem(
                f"This evaluates every {branch.interval:,} steps, and the loop has at most {branch.counter_limit:,}.",
                branch.site,
                advice="Use an interval below the number of steps, or evaluate once more after the loop.",
                severity="warning",
                subject="own loop",
            )


def _effect(case: Case) -> Effect:
    runs = case.evidence.runs
    ran = any(evaluation.kind == "scheduled" for run in runs for evaluation in run.evaluations)
    return Effect(ran, {"schedule": describe_schedules(runs)})


RULE = Rule("eval-never-runs", __doc__, check, _effect, hides=("eval-",))
