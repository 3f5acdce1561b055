"""
The job adds tokens to its tokenizer, and saves the model without it.

## What is detected
The job's own `add_tokens` or `add_special_tokens` makes the vocabulary longer, a trained model is saved, and the
tokenizer is not saved or uploaded afterwards. A padding token alone is not reported.

## Why it hurts
Loaded with the original tokenizer, the model never gets the tokens that it was trained on.

## Example
```python
tokenizer.add_tokens(["<tool>"])
model.save_pretrained("tuned")
tokenizer.save_pretrained("tuned")  # good
```

## Fix safety
Safe: it only writes the tokenizer's files beside the model.
"""

import ast
import os
from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.jobs.program import last_name
from diagnose.probe import Candidate, Case, Effect, Problem, Rule
from diagnose.records.checkpoints import AddedTokens

from ..shared import code_of
from ..source_code import call_at, receiver
from ..wording import counted
from .save_code import display_path, is_seen, trained_saves


def _may_be_kept_otherwise(case: Case) -> bool:
    program, seen = case.program, set(case.evidence.checkpoints.other_saves)
    for call in program.nodes(ast.Call):
        text, name = program.text(call).lower(), last_name(call)
        keeps = name.startswith(("save", "push_to_hub", "dump", "log_model"))
        if keeps and ("tok" in text or "processor" in text) and not is_seen(program, call, seen):
            return True
    return False


def _candidates(case: Case, added: AddedTokens) -> Iterator[Candidate]:
    program, editor, save = case.program, Editor(case.program), trained_saves(case)[-1]
    owner = receiver(call_at(program, added.site, "add_tokens", "add_special_tokens"))
    if owner is None or save.path is None:
        return
    tokenizer, summary = program.text(owner), "Save the tokenizer beside the model."
    if call := call_at(program, save.site, "save_pretrained", "save_model", "save"):
        is_folder = last_name(call) != "save" and len(call.args) == 1
        folder = (
            program.text(call.args[0])
            if is_folder
            else editor.quote(display_path(case, os.path.dirname(save.path)), call)
        )
        yield Candidate(summary, editor.insert_after(call, f"{tokenizer}.save_pretrained({folder})"), safe=True)
    if (code := code_of(case, case.evidence.training_runs[-1])) and code.call and not code.given("processing_class"):
        yield Candidate("Give the Trainer the tokenizer.", editor.add_keyword(code.call, "processing_class", tokenizer))


def check(case: Case) -> Iterator[Problem]:
    unsaved = [each for each in case.evidence.checkpoints.added_tokens if not each.is_saved]
    if unsaved and case.evidence.finished and trained_saves(case) and not _may_be_kept_otherwise(case):
        count = sum(each.count for each in unsaved)
        yield Problem(
            f"The tokenizer gets {counted(count, 'new token')}, and the model is saved without it.",
            unsaved[0].site,
            advice="Save the tokenizer into the model's folder, after the tokens are added.",
            severity="warning",
            evidence={"added_tokens": count},
            candidates=list(_candidates(case, unsaved[0])),
        )


def _effect(case: Case) -> Effect:
    added = case.evidence.checkpoints.added_tokens
    saved = bool(added) and all(each.is_saved for each in added)
    return Effect(saved, {"tokenizer_is_saved": saved})


RULE = Rule("checkpoint-tokenizer-not-saved", __doc__, check, _effect)
