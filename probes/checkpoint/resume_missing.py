"""
The job is told to resume, and will not.

## What is detected
`resume_from_checkpoint` names a folder without weights or without `trainer_state.json`, or is `True` while the output
folder holds no checkpoint. Or it is set only in the training arguments, which `train()` does not read. Or
accelerate's `load_state` is given a folder that is not there.

## Why it hurts
The job stops once it has its turn and its data. With the argument unread, it trains from the start without a word.

## Example
```python
trainer.train(resume_from_checkpoint=True)  # bad: it raises on the first run
trainer.train(resume_from_checkpoint=get_last_checkpoint(args.output_dir))  # good
```

## Fix safety
Unsafe: it decides where the training starts.
"""

import ast
import os
from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.probe import Candidate, Case, Effect, Problem, Rule
from diagnose.records.checkpoints import Resuming

from ..shared import code_of, subject_of
from ..source_code import call_at, receiver
from .save_code import display_path, is_script

_ADVICE = "Give the folder of a checkpoint, or resume only if there is one."


def _is_usable(resuming: Resuming) -> bool:
    return {"weights", "step"} <= set(resuming.holds)


def _faulty(case: Case) -> list[Resuming]:
    """After an earlier run of the job's, the checkpoint may be one that only its full length writes."""
    record = case.evidence.checkpoints
    first = [each for each in record.resumings if not any(plan.run < each.run for plan in record.plans)]
    # A script may read the argument itself, and find that there is nothing to resume.
    return [each for each in first if not each.is_caught and each.is_passed != _is_usable(each)]


def _candidates(case: Case, resuming: Resuming) -> Iterator[Candidate]:
    program, editor = case.program, Editor(case.program)
    call = call_at(program, case.evidence.runs[resuming.run].site, "train")
    given, trainer = program.argument(call, "resume_from_checkpoint", 0), receiver(call)
    if call is None or not isinstance(trainer, ast.Name):
        return
    if given is None:
        value = f"{trainer.id}.args.resume_from_checkpoint"
        yield Candidate("Pass it to `train()`.", editor.add_keyword(call, "resume_from_checkpoint", value))
    elif resuming.is_latest or resuming.inner:
        name, imports = editor.imported("transformers.trainer_utils", "get_last_checkpoint", call)
        folder = f"{trainer.id}.args.output_dir" if resuming.is_latest else program.text(given)
        yield Candidate(
            "Resume from the latest checkpoint, if any.", imports + editor.replace(given, f"{name}({folder})")
        )


def _lacks_state(case: Case) -> bool:
    crash = case.evidence.crash
    is_first = not case.evidence.training_runs and not case.evidence.checkpoints.saves
    return bool(crash and is_first and call_at(case.program, crash.site, "load_state") and "not exist" in crash.message)


def check(case: Case) -> Iterator[Problem]:
    if case.evidence.crash and _lacks_state(case):
        yield Problem(
            "The job resumes from a folder that is not there.",
            case.evidence.crash.site,
            _ADVICE,
            explains_crash=True,
        )
    for each in _faulty(case) if is_script(case) else ():
        run, folder = case.evidence.runs[each.run], display_path(case, each.path)
        site, advice = run.site, _ADVICE
        if not each.is_passed:
            if case.program.argument(call_at(case.program, site, "train"), "resume_from_checkpoint", 0):
                continue
            message = "`resume_from_checkpoint` is set in the training arguments, which `train()` does not read."
            advice = "Pass it to `train()`. As it is, the job trains from the start."
            site = code.setting_site("resume_from_checkpoint") if (code := code_of(case, run)) else site
        elif each.is_latest and not each.inner:
            message = f"The job resumes from the latest checkpoint in {folder}, and there is none."
        elif each.inner and not each.is_latest:
            message = f"{folder} is no checkpoint. It holds some, such as {each.inner}."
        else:
            lack = "`trainer_state.json`" if "weights" in each.holds else "weights" if each.holds else "checkpoint"
            checkpoint = os.path.join(folder, each.inner) if each.inner else folder
            message = f"The job resumes from {checkpoint}, which holds no {lack}."
        yield Problem(
            message,
            site,
            advice,
            subject=subject_of(case, run),
            evidence={"folder": folder, "holds": each.holds},
            candidates=list(_candidates(case, each)),
        )


def _effect(case: Case) -> Effect:
    starts = bool(case.evidence.checkpoints.plans) and not _faulty(case)
    return Effect(starts, {"starts_as_asked": starts})


RULE = Rule("checkpoint-resume-missing", __doc__, check, _effect, hides=("checkpoint-resume",))
