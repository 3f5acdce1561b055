"""
What is saved is not the trained model.

## What is detected
The job's last save of a model lies outside any loop, and that model trains on afterwards. Or the only model that is
saved is a second one of the same class, whose weights have not changed since it was loaded. A save that the job reads
back, such as initial weights for a reset, is not reported.

## Why it hurts
There is a file, and it loads without a word. It holds the weights from before the training.

## Example
```python
model.save_pretrained("tuned")  # bad: it comes before the training
trainer.train()
```

## Fix safety
Unsafe: the save is repeated after the training, and replaces the earlier file.
"""

import ast
from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.jobs.source import Edit
from diagnose.probe import Candidate, Case, Problem, Rule
from diagnose.records.checkpoints import Save

from ..shared import code_of
from ..source_code import call_at, loops_around, receiver
from .never_saved import saves_at_the_end
from .save_code import has_unseen_save, is_script, trained_saves, uploads


def _again_after_training(case: Case, save: Save) -> list[Edit]:
    program, run = case.program, case.evidence.training_runs[-1]
    trains = next(iter(program.calls_at(run.site)), None)
    saves = [call for site in save.stack for call in program.calls_at(site)[:1]]
    call = next((each for each in saves if trains and program.scope(each) is program.scope(trains)), None)
    if trains is None or call is None:
        return []
    loops = loops_around(program, trains)
    return Editor(program).insert_after(loops[-1] if loops else trains, program.text(call))


def _save_the_trained(case: Case, save: Save) -> list[Edit]:
    run = case.evidence.training_runs[-1]
    saved = receiver(call_at(case.program, save.site, "save_pretrained"))
    trainer, code = receiver(call_at(case.program, run.site, "train")), code_of(case, run)
    if saved is None or code is None or not isinstance(trainer, ast.Name):
        return []
    return code.editor.replace(saved, f"{trainer.id}.model")


def check(case: Case) -> Iterator[Problem]:
    evidence, saves = case.evidence, trained_saves(case)
    if not (evidence.finished and evidence.training_runs and is_script(case)) or has_unseen_save(case) or uploads(case):
        return
    copies = [save for save in evidence.checkpoints.saves if save.is_untouched_copy]
    if copies and not saves and all(save.step for save in copies):
        yield Problem(
            "This saves a model whose weights are still as they were loaded. The trained one is never saved.",
            copies[-1].site,
            advice="Save the model that was trained.",
            candidates=[Candidate("Save the trained model.", _save_the_trained(case, copies[-1]))],
        )
    elif saves and all(save.steps_after for save in saves):
        last = saves[-1]
        if not (last.in_loop or last.by_trainer or last.is_read_back):
            when = "before its last training" if last.step else "before it is trained"
            yield Problem(
                f"The model is saved here, {when}, and never after.",
                last.site,
                advice="Save after the training.",
                severity="warning" if last.step else "error",
                evidence={"steps_before_the_save": last.step},
                candidates=[Candidate("Save again after the training.", _again_after_training(case, last))],
            )


RULE = Rule("checkpoint-saved-too-early", __doc__, check, saves_at_the_end)
