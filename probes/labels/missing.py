"""
The model gets no labels, so it returns no loss.

## What is detected
A training batch from which no loss comes: the target column has another name and is dropped, or a language model's
collator makes no labels. In a Keras job, also a label column that `to_tf_dataset` does not find. For a language
model that shows in the source alone.

## Why it hurts
The first step fails, with a message about the model's outputs rather than about the data.

## Example
```python
Trainer(model, args, train_dataset=data)  # bad: the column is called "sentiment"
Trainer(model, args, train_dataset=data.rename_column("sentiment", "labels"))  # good
```

## Fix safety
Unsafe, since it chooses what the model is trained to predict.
"""

import ast
import re
from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.fixes.trainer_code import TrainerCode, tokenizer_name
from diagnose.jobs.program import Program, string_value
from diagnose.probe import Candidate, Case, Problem, Rule
from diagnose.records.evidence import Column, Run

from ..shared import code_of, crash_text, predicts_own_input, subject_of
from . import keras_missing
from .effects import loss_is_computed
from .label_code import TARGET_WORDS, model_call
from .no_head import base_model_call

_SYMPTOMS = re.compile(
    r"did not return a loss|NoneType|KeyError: '(loss|labels?)'|decoder_input|only for scalar outputs"
    r"|specify exactly one of input_ids|missing \d required positional argument.*label"
)
_NOT_TARGETS = re.compile(r"(?i)(^|_)(id|idx|index|len|length|mask|ids)$|^unnamed|^__")


def _likely_targets(run: Run) -> list[Column]:
    if run.trainer is None:
        return []
    unused = [each for each in run.trainer.columns if each.name not in ("input_ids", "attention_mask")]
    numeric = [each for each in unused if each.kind in ("int", "float") or (each.kind == "str" and each.distinct)]
    named = [each for each in numeric if TARGET_WORDS.search(each.name) and each.name != "labels"]
    others = [each for each in numeric if not _NOT_TARGETS.search(each.name) and each.kind != "str"]
    return sorted(named, key=lambda each: each.kind == "str") or (others if len(others) == 1 else [])


def _renames(program: Program, code: TrainerCode, name: str) -> Iterator[Candidate]:
    editor, summary = Editor(program), f"Call the column `labels` instead of `{name}`."
    keys = [key for node in program.nodes(ast.Dict) for key in node.keys]
    keys += [node.slice for node in program.nodes(ast.Subscript) if isinstance(node.ctx, ast.Store)]
    written = [key for key in keys if key and string_value(key) == name]
    if written:
        yield Candidate(summary, [edit for key in written for edit in editor.replace(key, editor.quote("labels", key))])
    if code.call:
        call = f".rename_column({editor.quote(name, code.call)}, {editor.quote('labels', code.call)})"
        yield from (Candidate(summary, edits) for edits in code.transform_data(call))


def _candidates(case: Case, run: Run, targets: list[Column]) -> Iterator[Candidate]:
    program, code, model = case.program, code_of(case, run), run.model
    editor = Editor(program)
    if code is None:
        call = model_call(program, run)
        tokens = program.argument(call, "input_ids", 0)
        if call and tokens and "input_ids" in program.text(tokens):
            labels = program.text(tokens).replace("input_ids", "labels")
            yield Candidate("Pass the batch's labels.", editor.add_keyword(call, "labels", labels))
        if call and tokens and model and model.causal:
            yield Candidate("Pass the inputs as labels.", editor.add_keyword(call, "labels", program.text(tokens)))
        return
    for column in targets[:2]:
        yield from _renames(program, code, column.name)
    tokenizer = tokenizer_name(program, code.call)
    if tokenizer and model and predicts_own_input(run):
        edits = code.use_collator("DataCollatorForLanguageModeling", f"{tokenizer}, mlm={model.masked_lm}")
        yield Candidate("Use the collator that makes labels from the inputs.", edits)


def check(case: Case) -> Iterator[Problem]:
    yield from keras_missing.check(case)
    for run in (each for each in case.evidence.training_runs if not each.fitting):
        has_labels = run.labels_passed or (any("label" in key for key in run.batch_keys) and run.trainer)
        if run.backward_passes or run.losses or has_labels or not _SYMPTOMS.search(crash_text(case, run)):
            continue
        if base_model_call(case, run):
            continue
        if run.returned_loss or (
            not run.trainer and run.returned_loss is None and "decoder" not in crash_text(case, run)
        ):
            continue
        language_model = predicts_own_input(run)
        targets = [each for each in _likely_targets(run) if each.depth or not language_model]
        code = code_of(case, run)
        at_fault = "data_collator" if language_model and not targets else "train_dataset"
        hint = f" The column `{targets[0].name}` looks like the target, and does not reach it." if targets else ""
        yield Problem(
            f"The model gets no labels, so it returns no loss.{hint}",
            code.given_site(at_fault) if code else run.forward_site,
            advice="Put the targets in the batch under the name `labels`, and pass them to the model.",
            subject=subject_of(case, run),
            evidence={
                "batch_keys": run.batch_keys,
                "dropped_columns": run.trainer.dropped_columns if run.trainer else [],
            },
            candidates=list(_candidates(case, run, targets)),
            explains_crash=True,
        )


RULE = Rule("labels-missing", __doc__, check, loss_is_computed)
