"""
The run cannot end within its time limit, and does not resume.

## What is detected
The estimated time of the run is compared with Slurm's `--time`. It is a warning if the training alone,
at the fast end of its range, outlasts the limit. It is a note if only the estimate itself does, or if a config
describes the job, since its tool may resume by itself. A job that has code to resume, or that may stop early, is
left alone. It needs a trace for a card with known rates, so `device_memory` must be selected too.

## Why it hurts
The scheduler kills the job, and the next one starts from the first step again.

## Example
```python
trainer.train()  # bad, for 30 hours of training under `#SBATCH --time=12:00:00`
trainer.train(resume_from_checkpoint=get_last_checkpoint(args.output_dir))  # good
```

## Fix safety
Unsafe: it decides where the training starts. Submit the job again until it ends.
"""

import ast
from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.jobs.launching.slurm import allocation_of
from diagnose.jobs.program import last_name
from diagnose.memory.timing.estimate import estimate_time
from diagnose.probe import Candidate, Case, Effect, Problem, Rule
from diagnose.records.durations import format_duration
from diagnose.records.evidence import Site

from ..source_code import call_at, receiver
from .resume_code import early_calls
from .save_code import is_script

_LOADS = ("load", "load_state", "load_state_dict", "load_checkpoint")
_RESUMING_ARGUMENTS = (("train", "resume_from_checkpoint", 0), ("fit", "ckpt_path", 4))


def _may_resume(case: Case) -> bool:
    """A first run finds no checkpoint, so only the source tells what a second one would do."""
    program, record = case.program, case.evidence.checkpoints
    if any(each.is_passed for each in record.resumings):
        return True
    for run in case.evidence.training_runs:
        if run.lightning and "signal" in program.job.start.slurm:  # Lightning then saves and requeues by itself.
            return True
        for method, name, position in _RESUMING_ARGUMENTS if run.trainer or run.lightning else ():
            call = call_at(program, run.site, method)
            given = program.argument(call, name, position)
            is_off = given is None or (isinstance(given, ast.Constant) and not given.value)
            if not is_off or (call and any(each.arg is None for each in call.keywords)):
                return True
    saves_in_loop = any(save.in_loop and not save.by_trainer for save in record.saves)
    return saves_in_loop and bool(early_calls(case, *_LOADS))


def _stops_itself(case: Case) -> bool:
    """A callback of the job's may watch the clock, which a rehearsal ends before."""
    names = ("should_training_stop", "should_stop")
    return any(last_name(each) in names for each in case.program.nodes(ast.Attribute))


def _candidates(case: Case, site: Site | None, steps_in_limit: float) -> Iterator[Candidate]:
    """Resuming helps only if a checkpoint is written before the limit."""
    editor, call = Editor(case.program), call_at(case.program, site, "train")
    for plan in case.evidence.checkpoints.plans:
        run, trainer = case.evidence.runs[plan.run], receiver(call)
        saves_in_time = plan.count and run.schedule and run.schedule.total_steps / plan.count < steps_in_limit
        if run.site == site and saves_in_time and call and isinstance(trainer, ast.Name):
            name, imports = editor.imported("transformers.trainer_utils", "get_last_checkpoint", call)
            edits = editor.add_keyword(call, "resume_from_checkpoint", f"{name}({trainer.id}.args.output_dir)")
            yield Candidate("Resume from the latest checkpoint, and submit the job until it ends.", imports + edits)


def check(case: Case) -> Iterator[Problem]:
    slurm = case.program.job.start.slurm
    limit = allocation_of(slurm).seconds if slurm else None
    time = estimate_time(case.trace, case.evidence) if limit and case.trace else None
    if not (limit and case.trace and time and time.total_seconds and time.range_seconds and time.step_range_seconds):
        return
    if time.total_seconds <= limit or time.may_end_early or _may_resume(case) or _stops_itself(case):
        return
    is_certain = (time.steps or 0) * time.step_range_seconds[0] > limit
    site = next(course.site for course in case.trace.work.courses if course.steps == time.steps)
    low, high = map(format_duration, time.range_seconds)
    no_resuming = " It does not resume from a checkpoint." if is_script(case) else ""
    yield Problem(
        f"The run takes an estimated {format_duration(time.total_seconds)} on {time.device} ({low} to {high}), so it "
        f"{'cannot' if is_certain else 'may not'} end within its time limit of {format_duration(limit)}.{no_resuming}",
        site,
        "Ask for more time or a faster GPU, or save checkpoints in time and resume from the latest.",
        severity="warning" if is_certain and is_script(case) else "note",
        evidence={"steps": time.steps, "step_seconds": time.step_seconds, "limit_seconds": limit},
        candidates=list(_candidates(case, site, limit / time.step_range_seconds[1])) if is_script(case) else [],
    )


def _effect(case: Case) -> Effect:
    resumes = _may_resume(case) and any(plan.count for plan in case.evidence.checkpoints.plans)
    return Effect(resumes, {"resumes": resumes})


RULE = Rule("checkpoint-time-limit", __doc__, check, _effect, is_about_machine=True)
