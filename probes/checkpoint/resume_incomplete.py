"""
Resuming does not continue the run.

## What is detected
A job whose own code may restore too little is interrupted after a save, and started again. At its first step, the
weights, the optimizer's state, the scheduler's position and the loop's counters are compared with those at the
interruption. Starting from saved weights alone, with no counter or optimizer in the file, is not resuming. A Trainer
is reported if the checkpoint that it resumes from has no optimizer state.

## Why it hurts
Adam's moments restart, and the rate warms up again or stays high for too long. The run looks resumed, and ends up
as another one.

## Example
```python
model.load_state_dict(state["model"])  # bad on its own
optimizer.load_state_dict(state["optimizer"])  # good, with the same for the scheduler
```

## Fix safety
Unsafe: it changes how a resumed run trains, and older checkpoints may lack the new keys.
"""

import ast
from collections.abc import Iterator

from diagnose.fixes.editor import Editor, together
from diagnose.jobs.program import last_name
from diagnose.jobs.source import Edit
from diagnose.probe import Candidate, Case, Effect, Problem, Rule
from diagnose.records.checkpoints import Part, Restart

from ..source_code import all_loops, call_at, covers, indentation, loop_header
from .resume_code import early_calls, read_keys, resumed_restart, saved_parts, starts_a_loop
from .save_code import display_path

_WORDS: dict[Part, str] = {
    "weights": "the weights",
    "optimizer": "the optimizer's state",
    "scheduler": "the schedule",
    "step": "the count of steps",
}


def _lost(case: Case, restart: Restart) -> list[Part]:
    """A loop may count from 0 again, and make up for it in its range."""
    program, saves = case.program, case.restarted.checkpoints.saves if case.restarted else []
    read = {part for save in saves if save.is_read_back for part in save.parts}
    if not read & {"optimizer", "step"}:
        return []
    loops = [loop for loop in all_loops(program) if any(covers(program, loop, site) for site in restart.step_stack)]
    goes_on = any(last_name(node) in restart.moved for loop in loops for node in ast.walk(loop_header(loop)))
    is_read = any(starts_a_loop(program, key) for save in saves for key in save.keys)
    return [part for part in restart.lost if part != "step" or ("step" in read and not goes_on and not is_read)]


def _also_saved(case: Case, variables: dict[Part, str]) -> list[Edit]:
    program, editor, edits = case.program, Editor(case.program), []
    for site in {
        save.site for save in case.evidence.checkpoints.saves if "step" in save.parts or "optimizer" in save.parts
    }:
        content = program.argument(call_at(program, site, "save"), "obj", 0)
        if content and isinstance(written := program.resolve(content), ast.Dict) and written.values:
            entries = "".join(
                f", {editor.quote(part, written)}: {name}.state_dict()" for part, name in variables.items()
            )
            edits += editor.replace(written.values[-1], program.text(written.values[-1]) + entries)
    return edits


def _restore(case: Case, restart: Restart, lost: list[Part]) -> list[Edit]:
    program, editor, names, keys = case.program, Editor(case.program), restart.variables, saved_parts(case)
    call = call_at(program, restart.weights_load, "load_state_dict")
    if call is None or not names.keys() >= {*lost, "checkpoint"}:
        return []
    last = [
        each
        for each in early_calls(case, "load_state_dict")
        if program.parent(program.statement(each)) is program.parent(program.statement(call))
    ]
    after = max(last, key=lambda each: each.lineno, default=call)
    lines = [
        f"{names[part]}.load_state_dict({names['checkpoint']}[{editor.quote(keys.get(part) or part, call)}])"
        for part in lost
    ]
    indent = indentation(program, program.statement(after))
    unsaved = {part: names[part] for part in lost if not keys.get(part)}
    return together(
        editor.insert_after(after, f"\n{indent}".join(lines)), *([_also_saved(case, unsaved)] if unsaved else [])
    )


def _message(lost: list[Part]) -> str:
    words = [_WORDS[part] for part in lost]
    listing = " and ".join(filter(None, (", ".join(words[:-1]), words[-1])))
    return f"A resumed run starts {listing} anew."


def _behind_an_option(case: Case) -> Iterator[Problem]:
    """The restart did not get to the code for resuming, but that has one `load_state_dict` for several states."""
    program, parts, calls = case.program, saved_parts(case), early_calls(case, "load_state_dict")
    keys = {key.value for key in read_keys(program)}
    live = case.evidence.checkpoints.live_parts
    unread: list[Part] = [part for part in live if part != "weights" and parts.get(part) and parts[part] not in keys]
    is_in_loop = any(isinstance(each, ast.For) for call in calls for each in program.ancestors(call))
    resumes = parts.get("step") in keys and starts_a_loop(program, parts.get("step"))
    if unread and resumes and calls and len(calls) + len(unread) == len(live) and not is_in_loop:
        advice = "Restore every state that the checkpoint holds."
        yield Problem(_message(unread), program.site(calls[0]), advice, "warning", evidence={"not_restored": unread})


def check(case: Case) -> Iterator[Problem]:
    for each in case.evidence.checkpoints.resumings:
        if each.is_passed and {"weights", "step"} <= set(each.holds) and "optimizer" not in each.holds:
            yield Problem(
                f"The checkpoint in {display_path(case, each.path)} has no optimizer state. "
                + _message(["optimizer", "scheduler"]),
                case.evidence.runs[each.run].site,
                advice="Resume from a checkpoint that was saved without `save_only_model`.",
                severity="warning",
                subject="trainer",
            )
    restart = resumed_restart(case)
    if restart and (lost := _lost(case, restart)):
        yield Problem(
            _message(lost),
            restart.weights_load or restart.load,
            advice="Save each of these with the weights, and restore it once its object is made.",
            severity="error" if "weights" in lost else "warning",
            evidence={"not_restored": lost, **restart.figures},
            candidates=[Candidate("Restore them too.", _restore(case, restart, lost))],
        )
    elif restart is None and case.restarted and case.restarted.finished:
        yield from _behind_an_option(case)


def _effect(case: Case) -> Effect:
    restart = resumed_restart(case)
    lost = _lost(case, restart) if restart else []
    return Effect(restart is not None and not lost, {"starts_anew": ", ".join(lost) or "nothing"})


RULE = Rule("checkpoint-resume-incomplete", __doc__, check, _effect)
