"""
Rows start with two BOS tokens.

## What is detected
At least half of the training rows begin with the tokenizer's BOS or CLS token twice. Mostly a chat template has
written one into the text, and the tokenizer adds another.

## Why it hurts
The model is tuned on a start that it never saw in pretraining, and will not get when it is used.

## Example
```python
tokenizer(tokenizer.apply_chat_template(turns, tokenize=False))  # bad
tokenizer(tokenizer.apply_chat_template(turns, tokenize=False), add_special_tokens=False)  # good
```

## Fix safety
Unsafe, since it changes what the model reads.
"""

import ast
from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.jobs.program import Program, last_name
from diagnose.probe import Candidate, Case, Effect, Problem, Rule

from ..shared import code_of, trains
from ..source_code import calls_tokenizer, is_switched_off
from .sets import training_sets


def _renderings(program: Program) -> list[ast.Call]:
    return [call for call in program.calls("apply_chat_template") if is_switched_off(program, call, "tokenize")]


def _tokenizings(program: Program) -> list[ast.Call]:
    calls = [call for call in program.nodes(ast.Call) if call.args and calls_tokenizer(program, call)]
    return [call for call in calls if not is_switched_off(program, call, "add_special_tokens")]


def _candidates(program: Program) -> Iterator[Candidate]:
    editor = Editor(program)
    for call in _renderings(program)[:2]:
        if isinstance(call.func, ast.Attribute):
            edits = editor.append(call, f".removeprefix({program.text(call.func.value)}.bos_token)")
            yield Candidate("Take the BOS out of the text, since the tokenizer adds one.", edits)
    for call in _tokenizings(program)[:3]:
        yield Candidate(
            "Have the tokenizer add no special tokens.", editor.set_keyword(call, "add_special_tokens", False)
        )
    for node in program.nodes(ast.BinOp):
        if isinstance(node.op, ast.Add) and last_name(node.left) in ("bos_token", "cls_token"):
            yield Candidate("Leave the BOS to the tokenizer.", editor.replace(node, program.text(node.right)))
    for keyword in program.nodes(ast.keyword):
        if keyword.arg == "add_bos_token":
            yield Candidate("Have the tokenizer add no BOS.", editor.replace(keyword.value, "False"))


def check(case: Case) -> Iterator[Problem]:
    program = case.program
    for subject, run, data in training_sets(case):
        if (ids := data.token_ids) and ids.doubled_start and 2 * ids.doubled_start >= ids.rows:
            code, calls = code_of(case, run), _renderings(program) or _tokenizings(program)
            yield Problem(
                f"{ids.doubled_start:,} of {ids.rows:,} rows start with two BOS tokens.",
                program.site(calls[0]) if calls else code.given_site("train_dataset") if code else run.forward_site,
                advice="Have either the text or the tokenizer supply the BOS, and not both.",
                severity="warning",
                subject=subject,
                evidence={"rows_with_two": ids.doubled_start, "rows_checked": ids.rows},
                candidates=list(_candidates(program)),
            )


def _effect(case: Case) -> Effect:
    doubled = sum(data.token_ids.doubled_start for _, _, data in training_sets(case) if data.token_ids)
    return Effect(trains(case) and not doubled, {"rows_with_two": doubled})


RULE = Rule("data-double-bos", __doc__, check, _effect)
