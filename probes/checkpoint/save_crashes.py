"""
Saving raises an exception.

## What is detected
The job really saves in the rehearsal, as it would at its first checkpoint and at its end. This rule takes the errors
that do not depend on a model's size or values: a generation config that is refused, tensors that share memory or are
not contiguous, objects that cannot be pickled or written as JSON, and a folder that nothing made.

## Why it hurts
All goes well until the first save, which may be hours in, and then nothing is left.

## Example
```python
model.generation_config.temperature = 0.7  # bad on its own: it is refused only when the model is saved
model.generation_config.do_sample = True  # good
```

## Fix safety
Making the folder and copying the tensors are safe. Switching sampling on is unsafe, since it changes what the model
generates.
"""

import ast
import os
import re
from collections.abc import Iterator
from pathlib import Path

from diagnose.fixes.editor import Editor
from diagnose.jobs.program import Program, last_name
from diagnose.jobs.source import Edit
from diagnose.probe import Candidate, Case, Effect, Problem, Rule
from diagnose.records.checkpoints import FailedSave
from diagnose.records.evidence import Site

from ..shared import code_of
from ..source_code import call_at, covers, receiver
from .save_code import is_script, may_save_model, state_dict_call, trained_saves

_GENERATION = re.compile(r"GenerationConfig|generation (config|parameters)")
_LAYOUT = re.compile(r"share memory|shared tensors|non.contiguous")
_NO_FOLDER = re.compile(r"Parent directory (.+) does not exist")
_UNWRITABLE = re.compile(r"(Can't|cannot) pickle|Can't get local object|not JSON serializable")
_STAND_IN = re.compile(r"Mock|diagnose|_Config|_Receipt|not the same object")
_LOCAL = re.compile(r"local object '(\w+)")
_SAMPLING = ("temperature", "top_p", "top_k", "min_p", "typical_p", "epsilon_cutoff", "eta_cutoff")
_COPYING_HOOK = "lambda _, state, *__: state.update({key: each.contiguous().clone() for key, each in state.items()})"


def _model_and_place(case: Case, failure: FailedSave) -> tuple[str, ast.AST] | None:
    """The model that is saved, and a statement before which it can be changed."""
    program = case.program
    if call := call_at(program, failure.stack[-1], "save_pretrained", "save_model", "train"):
        owner = receiver(call)
        if isinstance(owner, ast.Name | ast.Attribute):
            return program.text(owner) + ".model" * (last_name(call) != "save_pretrained"), call
    code = code_of(case, case.evidence.runs[-1]) if case.evidence.runs else None
    model = code.given("model") if code else None
    return (model.id, model) if isinstance(model, ast.Name) else None


def _sampling_settings(program: Program) -> list[ast.AST]:
    assigned = [
        node
        for node in program.nodes(ast.Attribute)
        if isinstance(node.ctx, ast.Store) and node.attr in _SAMPLING and last_name(node.value).endswith("config")
    ]
    calls = [call for call in program.calls("GenerationConfig", "update") if program.keywords(call).keys() & _SAMPLING]
    return [*assigned, *calls]


def _generation(case: Case, failure: FailedSave) -> tuple[Site, str, list[Candidate]]:
    program, editor, site = case.program, Editor(case.program), failure.stack[-1]
    ways: list[list[Edit]] = []
    match next(iter(_sampling_settings(program)), None):
        case ast.Attribute() as setting:
            site = program.site(setting)
            ways.append(editor.insert_before(setting, f"{program.text(setting.value)}.do_sample = True"))
        case ast.Call() as call:
            site = program.site(call)
            ways.append(editor.set_keyword(call, "do_sample", True))
    if found := _model_and_place(case, failure):
        ways.append(editor.insert_before(found[1], f"{found[0]}.generation_config.do_sample = True"))
    if "do_sample" not in failure.headline:
        return failure.stack[-1], "Correct the model's `generation_config` before training.", []
    advice = "Set `do_sample=True` in the model's `generation_config`, or unset the settings that need it."
    return site, advice, [Candidate("Switch sampling on.", edits) for edits in ways]


def _layout(case: Case, failure: FailedSave) -> list[Candidate]:
    editor, ways = Editor(case.program), []
    if taken := state_dict_call(case.program, failure.stack[-1]):
        copies = f"{{key: each.contiguous().clone() for key, each in {case.program.text(taken)}.items()}}"
        ways.append(editor.replace(taken, copies))
    if found := _model_and_place(case, failure):
        ways.append(editor.insert_before(found[1], f"{found[0]}.register_state_dict_post_hook({_COPYING_HOOK})"))
    return [Candidate("Save a contiguous copy of each tensor.", edits, safe=True) for edits in ways]


def _make_folder(program: Program, site: Site) -> list[Candidate]:
    editor, call = Editor(program), call_at(program, site, "save")
    if call is None or (path := program.argument(call, "f", 1)) is None:
        return []
    name, imports = editor.imported("pathlib", "Path", call)
    edits = editor.insert_before(call, f"{name}({program.text(path)}).parent.mkdir(parents=True, exist_ok=True)")
    return [Candidate("Make the folder first.", edits and imports + edits, safe=True)]


def _is_the_jobs_object(case: Case, error: str) -> bool:
    """What a rehearsal puts in the place of a tracker, or around a library, cannot be pickled either."""
    own = {each.name for each in case.program.nodes(ast.stmt) if isinstance(each, ast.FunctionDef | ast.ClassDef)}
    local = _LOCAL.search(error)
    return is_script(case) and not _STAND_IN.search(error) and (not local or local[1] in {*own, "PreTrainedModel"})


def _remedy(case: Case, failure: FailedSave) -> tuple[Site, str, list[Candidate]] | None:
    site, text = failure.stack[-1], failure.headline
    if _GENERATION.search(text):
        return _generation(case, failure)
    if _LAYOUT.search(text):
        advice = "safetensors takes only contiguous tensors that share no memory. Save copies, or use `torch.save`."
        return site, advice, _layout(case, failure)
    if folder := _NO_FOLDER.search(text):
        is_beside_job = not os.path.isabs(folder[1]) or Path(folder[1]).is_relative_to(case.program.job.cwd)
        # Any other may well be there on the machine that trains.
        return (site, "Make the folder before training.", _make_folder(case.program, site)) if is_beside_job else None
    if _UNWRITABLE.search(text) and _is_the_jobs_object(case, text):
        return site, "Save plain values and `state_dict()`s in the place of that object.", []
    return None


def _fails_on_its_arguments(case: Case) -> Iterator[Problem]:
    """Such as `model.module` on a model without a wrapper. No value of the rehearsal's can have caused these errors."""
    crash, program = case.evidence.crash, case.program
    if crash is None or crash.error_type not in ("AttributeError", "NameError") or "None" in crash.message:
        return
    calls = (call for call in program.nodes(ast.Call) if may_save_model(program, call))
    if any(covers(program, call, crash.site) for call in calls):
        yield Problem(
            f"This save fails: {crash.headline}", crash.site, "Correct what it is given.", explains_crash=True
        )


def check(case: Case) -> Iterator[Problem]:
    evidence = case.evidence
    if not evidence.checkpoints.failures or not (failure := evidence.checkpoints.failures[-1]).stack:
        yield from _fails_on_its_arguments(case) if evidence.training_runs else ()
        return
    is_crash = evidence.crash is not None and evidence.crash.stack[: len(failure.stack)] == failure.stack
    is_swallowed = evidence.finished and not any(save.step >= failure.step for save in trained_saves(case))
    if (is_crash or is_swallowed) and (remedy := _remedy(case, failure)):
        site, advice, candidates = remedy
        caught = "" if is_crash else ", and the job goes on without it"
        yield Problem(
            f"The save at {case.program.job.describe(failure.stack[-1])} fails{caught}: {failure.headline}",
            site,
            advice,
            candidates=candidates,
            explains_crash=is_crash,
        )


def _effect(case: Case) -> Effect:
    saves = not case.evidence.checkpoints.failures and bool(case.evidence.checkpoints.saves)
    return Effect(saves, {"saves": saves})


RULE = Rule("checkpoint-save-crashes", __doc__, check, _effect, hides=("checkpoint-",))
