"""
A `state_dict()` is kept as a snapshot, and goes on changing with the model.

## What is detected
A `state_dict()` that still shares its memory with the model is taken under a condition in the training loop, and saved
or loaded after that loop. Or it is loaded back into the same model after further steps.

## Why it hurts
`state_dict()` copies nothing. The "best" weights are the last ones, and a reset between folds resets nothing.

## Example
```python
best = model.state_dict()  # bad
best = copy.deepcopy(model.state_dict())  # good
```

## Fix safety
Unsafe: other weights are kept, and the copy takes memory on the device.
"""

import ast
import itertools
from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.jobs.program import Program, last_name
from diagnose.probe import Candidate, Case, Effect, Problem, Rule

from ..source_code import call_at, receiver


def _is_kept_as_it_is(program: Program, call: ast.Call) -> bool:
    """A move to the CPU copies in the real run, although in a rehearsal it does not."""
    if isinstance(receiver(call), ast.Call):
        return False
    around = itertools.takewhile(lambda node: not isinstance(node, ast.stmt), program.ancestors(call))
    is_shallow = all(isinstance(each, ast.Dict | ast.Tuple) or last_name(each) in ("copy", "dict") for each in around)
    return is_shallow and isinstance(program.statement(call), ast.Assign | ast.AnnAssign)


def _is_chosen(program: Program, call: ast.Call) -> bool:
    around = itertools.takewhile(lambda node: not isinstance(node, ast.For | ast.While), program.ancestors(call))
    return any(isinstance(each, ast.If) for each in around)


def check(case: Case) -> Iterator[Problem]:
    program, editor = case.program, Editor(case.program)
    for each in case.evidence.checkpoints.snapshots:
        call = call_at(program, each.taken, "state_dict")
        if call is None or not _is_kept_as_it_is(program, call):
            continue
        if (each.is_loaded and each.steps_between) or (each.left_its_loop and _is_chosen(program, call)):
            name, imports = editor.imported("copy", "deepcopy", call)
            edits = imports + editor.replace(call, f"{name}({program.text(call)})")
            use = "loaded" if each.is_loaded else "saved"
            yield Problem(
                f"This shares its memory with the model, so the weights that are {use} at "
                f"{program.job.describe(each.used)} are the latest, and not those of this moment.",
                each.taken,
                advice="Keep a copy: `copy.deepcopy(model.state_dict())`.",
                subject=ast.unparse(program.statement(call)).partition(" = ")[0],
                candidates=[Candidate("Keep a copy.", edits)],
            )


def _effect(case: Case) -> Effect:
    shared = len(list(check(case)))
    return Effect(case.evidence.finished, {"snapshots_that_change": shared})


RULE = Rule("checkpoint-live-snapshot", __doc__, check, _effect)
