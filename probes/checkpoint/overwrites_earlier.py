"""
The run overwrites or deletes the checkpoints of an earlier one.

## What is detected
A Trainer's output folder holds checkpoints, the job does not resume, and its full run saves at the same steps or
rotates them away under `save_total_limit`. For the job's own loop: it does not resume, and writes numbered checkpoints
over files that are there. Writing one final model again is not reported.

## Why it hurts
The earlier run is lost, or the folder ends up with the checkpoints of two runs, and "the latest" is of the wrong one.

## Example
```python
trainer.train()  # bad, if "out" holds the checkpoints of yesterday's run
trainer.train(resume_from_checkpoint=True)  # good, or a new output folder
```

## Fix safety
Unsafe: other code may look for the results in the old folder.
"""

import os
from collections.abc import Iterator

from diagnose.jobs.program import string_value
from diagnose.probe import Candidate, Case, Effect, Problem, Rule
from diagnose.records.checkpoints import SavingPlan

from ..shared import code_of
from ..wording import listed
from .resume_code import early_calls
from .save_code import display_path

_OVERWRITE = "overwrite_output_dir"


def _deleted(plan: SavingPlan) -> list[str]:
    """The earlier checkpoints that `save_total_limit` removes, the oldest first."""
    others = [name for name in plan.earlier if name not in plan.overwritten]
    return others[: max(len(others) + (plan.count or 1) - plan.limit, 0)] if plan.limit else []


def _by_trainers(case: Case) -> Iterator[Problem]:
    record = case.evidence.checkpoints
    for plan in record.plans:
        code = code_of(case, case.evidence.runs[plan.run])
        verbs = {"overwrites": plan.overwritten, "deletes": _deleted(plan)}
        if code is None or not any(verbs.values()) or any(each.run == plan.run for each in record.resumings):
            continue
        if getattr(code.setting(_OVERWRITE), "value", False) or case.program.on_command_line(_OVERWRITE):
            continue
        given = case.program.argument(code.arguments_call, "output_dir", 0)
        written = given and case.program.origin(given)
        edits = []
        if written and (name := string_value(written)) is not None:
            edits = code.editor.replace(written, code.editor.quote(f"{name.rstrip('/')}-2", written))
        what = " and ".join(f"{verb} {listed(names)}" for verb, names in verbs.items() if names)
        folder = display_path(case, plan.folder)
        yield Problem(
            f"{folder} holds an earlier run's checkpoints. This run does not resume, and {what}.",
            case.program.site(given) if given else code.setting_site("output_dir"),
            advice="Use a new `output_dir`, or resume with `train(resume_from_checkpoint=True)`.",
            severity="warning",
            subject="trainer",
            evidence={"overwritten": plan.overwritten[:8], "deleted": _deleted(plan)[:8]},
            candidates=[Candidate("Save into a new folder.", edits)],
        )


def check(case: Case) -> Iterator[Problem]:
    if case.program.job.recipe:
        return
    yield from _by_trainers(case)
    saves = [each for each in case.evidence.checkpoints.saves if each.by_job and each.in_loop and each.holds_trained]
    for site in dict.fromkeys(save.site for save in saves):
        paths = {save.path: save.replaces_file for save in saves if save.site == site}
        replaced = [display_path(case, path) for path, replaces in paths.items() if path and replaces]
        if len(paths) > 1 and replaced and not early_calls(case, "load", "load_state", "load_file"):
            yield Problem(
                f"This overwrites an earlier run's checkpoints, such as {replaced[0]}.",
                site,
                advice=f"Save into a new folder, or move {os.path.dirname(replaced[0]) or 'them'} away first.",
                severity="warning",
                subject="own loop",
                evidence={"overwritten": replaced},
            )


def _effect(case: Case) -> Effect:
    plans = case.evidence.checkpoints.plans
    lost = sum(len(plan.overwritten) + len(_deleted(plan)) for plan in plans)
    return Effect(bool(plans) and not any(plan.earlier for plan in plans), {"checkpoints_lost": lost})


RULE = Rule("checkpoint-overwrites-earlier", __doc__, check, _effect)
