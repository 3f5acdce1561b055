"""
Saved tensors have names that the model does not know, so they load as nothing.

## What is detected
In a `load_state_dict` of the job's, not one name is the model's. Or the names in a folder for `from_pretrained` have
the prefix of a wrapper: `_orig_mod.` from `torch.compile`, `module.` from `DataParallel`, or a second
`base_model.model.` from wrapping a model in PEFT twice. Such names in a plain `torch.save` are only a note.

## Why it hurts
`from_pretrained` and `strict=False` pass over unknown names, and leave the model as it was before training.

## Example
```python
torch.save(compiled.state_dict(), "model.pt")  # bad, if it is loaded into a plain model
torch.save(compiled._orig_mod.state_dict(), "model.pt")  # good
```

## Fix safety
Unsafe: other code may count on the names as they are.
"""

import ast
from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.jobs.program import Program
from diagnose.probe import Candidate, Case, Effect, Problem, Rule
from diagnose.records.checkpoints import Save, UnmatchedLoad

from ..source_code import call_at, receiver
from .save_code import state_dict_call, trained_saves

_WRAPPERS = {"_orig_mod.": "`torch.compile`", "module.": "`DataParallel`", "base_model.model.": "a second PEFT wrapper"}


def _at_load(case: Case, load: UnmatchedLoad) -> Iterator[Problem]:
    program, editor, crash = case.program, Editor(case.program), case.evidence.crash
    is_crash = crash is not None and crash.site == load.site and "state_dict" in crash.message
    if load.is_strict and not (is_crash and (load.extra_prefix or load.entry)):
        return
    edits = []
    if state := program.argument(call_at(program, load.site, "load_state_dict"), "state_dict", 0):
        if load.entry:
            edits = editor.append(state, f"[{editor.quote(load.entry, state)}]")
        elif load.extra_prefix:
            key = f"key.removeprefix({editor.quote(load.extra_prefix, state)})"
            edits = editor.replace(state, f"{{{key}: each for key, each in {editor.operand(state)}.items()}}")
    outcome = "the job stops" if is_crash else "nothing is loaded"
    yield Problem(
        f"No name here is the model's, so {outcome}: it is given `{load.given[0]}`, and has `{load.wanted[0]}`.",
        load.site,
        advice="Save and load the model without its wrapper, or rename the keys.",
        subject="load",
        evidence={"given": load.given, "wanted": load.wanted},
        candidates=[Candidate("Load the tensors under the model's own names.", edits)],
        explains_crash=is_crash,
    )


def _unwrapped(program: Program, save: Save) -> Iterator[Candidate]:
    editor = Editor(program)
    if save.prefix and (model := receiver(state_dict_call(program, save.site))):
        yield Candidate("Save the model without its wrapper.", editor.append(model, f".{save.prefix.rstrip('.')}"))
    for call in program.calls("compile") if save.prefix == "_orig_mod." else ():
        statement = program.statement(call)
        if isinstance(statement, ast.Assign) and len(call.args) == 1:
            model_text, options = program.text(call.args[0]), ", ".join(map(program.text, call.keywords))
            if program.text(statement.targets[0]) == model_text:
                yield Candidate(
                    "Compile the model in place.", editor.replace(statement, f"{model_text}.compile({options})")
                )


def _prefixed(case: Case) -> list[Save]:
    return [save for save in trained_saves(case) if save.prefix]


def check(case: Case) -> Iterator[Problem]:
    record = case.evidence.checkpoints
    at_loads = [problem for load in record.unmatched_loads for problem in _at_load(case, load)]
    yield from at_loads
    if at_loads or not (saves := _prefixed(case)):
        return
    save = next((each for each in reversed(saves) if each.has_config), saves[-1])
    has_plain_save = any(not each.prefix and each.step >= save.step for each in trained_saves(case))
    names = f"The saved names have `{save.prefix}` in them, from {_WRAPPERS[save.prefix or '']}"
    advice = "Wrap the model once." if save.prefix == "base_model.model." else "Save the model inside the wrapper."
    if save.has_config and not (save.checkpoint and has_plain_save):
        message = f"{names}, so `from_pretrained` loads none of the tensors."
        yield Problem(message, save.site, advice, subject="save", candidates=list(_unwrapped(case.program, save)))
    elif not has_plain_save and not any(each.is_read_back for each in saves) and not case.program.calls("load"):
        yield Problem(f"{names}. A plain model will not take them.", save.site, advice, "note", subject="plain")


def _effect(case: Case) -> Effect:
    record = case.evidence.checkpoints
    unknown = len(record.unmatched_loads) + any(each.has_config for each in _prefixed(case))
    return Effect(not unknown and bool(record.matched_loads or trained_saves(case)), {"names_match": not unknown})


RULE = Rule("checkpoint-names-mismatch", __doc__, check, _effect)
