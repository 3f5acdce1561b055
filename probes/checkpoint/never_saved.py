"""
The run ends without saving what it trained.

## What is detected
Every save lies under `if step % interval == 0`, and the full run is shorter than that interval. Or a Trainer runs for
5,000 steps or more with `save_strategy="no"`, and the job neither saves, uploads, evaluates nor uses the model. A
shorter job that saves nothing is taken for a demo.

## Why it hurts
The run finishes, and leaves nothing.

## Example
```python
if step % 1000 == 0:  # bad, if the run has 600 steps
    torch.save(model.state_dict(), "model.pt")
```

## Fix safety
Safe: it saves once more, after the training.
"""

import ast
import textwrap
from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.jobs.program import Program
from diagnose.jobs.source import Edit
from diagnose.probe import Candidate, Case, Effect, Problem, Rule
from diagnose.records.checkpoints import Save
from diagnose.records.evidence import PeriodicBranch

from ..shared import code_of, is_never_taken
from ..source_code import call_at, indentation, loops_around, receiver
from .save_code import branch_around, has_unseen_save, is_script, trained_saves, uploads

_LONG_RUN = 5000


def _unreached(case: Case, save: Save) -> PeriodicBranch | None:
    branch = branch_around(case, save)
    if branch is None or not is_never_taken(case, branch):
        return None
    statement = _statement_of(case.program, branch)
    has_other_way = statement and any(isinstance(each, ast.Or) for each in ast.walk(statement.test))
    return None if has_other_way else branch


def _statement_of(program: Program, branch: PeriodicBranch) -> ast.If | None:
    return next((each for each in program.nodes(ast.If) if program.site(each) == branch.site), None)


def _again_after_loop(program: Program, branch: PeriodicBranch) -> list[Edit]:
    statement = _statement_of(program, branch)
    loops = loops_around(program, statement)
    if statement is None or not loops:
        return []
    lines = program.source(statement).lines[statement.body[0].lineno - 1 : statement.body[-1].end_lineno]
    body = textwrap.dedent("\n".join(line.rstrip() for line in lines))
    indent = indentation(program, loops[-1])
    return Editor(program).insert_after(loops[-1], body.replace("\n", f"\n{indent}"))


def _long_trainer(case: Case) -> Iterator[Problem]:
    evidence = case.evidence
    if evidence.inferences or any(run.evaluations for run in evidence.runs) or evidence.checkpoints.failures:
        return
    for plan in evidence.checkpoints.plans[-1:]:
        run = evidence.runs[plan.run]
        if plan.count == 0 and run.schedule and run.schedule.total_steps >= _LONG_RUN and (code := code_of(case, run)):
            trainer = receiver(call_at(case.program, run.site, "train"))
            edits = []
            if isinstance(trainer, ast.Name):
                edits = code.editor.insert_after(trainer, f"{case.program.text(trainer)}.save_model()")
            yield Problem(
                f"The job trains for {run.schedule.total_steps:,} steps, and neither saves nor uses the model.",
                code.setting_site("save_strategy"),
                advice="Call `save_model()` after training, or set `save_strategy`.",
                severity="warning",
                evidence={"steps": run.schedule.total_steps},
                candidates=[Candidate("Save the model after training.", edits, safe=True)],
            )


def check(case: Case) -> Iterator[Problem]:
    if not case.evidence.finished or not is_script(case) or has_unseen_save(case) or uploads(case):
        return
    branches = [_unreached(case, save) for save in trained_saves(case)]
    if not case.evidence.checkpoints.saves:
        yield from _long_trainer(case)
    elif branches and all(branches) and (branch := branches[0]):
        yield Problem(
            f"This saves every {branch.interval:,} turns, and the loop has at most {branch.counter_limit:,}. "
            "Nothing is saved after it.",
            branch.site,
            advice="Save once more after the loop.",
            severity="warning",
            evidence={"interval": branch.interval, "turns": branch.counter_limit},
            candidates=[Candidate("Save after the loop too.", _again_after_loop(case.program, branch), safe=True)],
        )


def saves_at_the_end(case: Case) -> Effect:
    saved = any(save.step and not save.steps_after and not _unreached(case, save) for save in trained_saves(case))
    return Effect(saved, {"saves_after_training": saved})


RULE = Rule("checkpoint-never-saved", __doc__, check, saves_at_the_end)
