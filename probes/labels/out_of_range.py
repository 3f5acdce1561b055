"""
A label is not one of the model's classes.

## What is detected
A class number or token id that is negative or at least the number of outputs, anywhere in the label column and not
only in the rehearsed batches. One that stops an evaluation is found too.

## Why it hurts
The job fails when it reaches that row, which may be hours in. On a GPU the message is only "device-side assert
triggered".

## Example
```python
row["label"] = row["stars"]  # bad: 1 to 5, with num_labels=5
row["label"] = row["stars"] - 1  # good
```

## Fix safety
Unsafe, since it changes what the classes mean.
"""

import re
from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.fixes.trainer_code import tokenizer_name
from diagnose.jobs.program import last_name
from diagnose.probe import Candidate, Case, Effect, Problem, Rule
from diagnose.records.evidence import Loss, Run, StrayIds, Targets

from ..shared import code_of, crash_text, generates_text, predicts_own_input, subject_of
from .effects import gradients_flow
from .label_code import classifier_call, counted_runs, label_column, label_expressions, labels_site, model_variable

_SYMPTOMS = re.compile("out of bounds|between|Class values must be")


def _outside(loss: Loss, targets: Targets) -> list[float]:
    if loss.kind == "regression" or (loss.kind == "classes" and loss.target_is_float):
        return []
    if loss.kind == "binary" and loss.unreduced:  # The job may mask unknown labels afterwards.
        return []
    highest = 1 if loss.kind == "binary" else loss.classes - 1
    return [value for value in targets.values if not 0 <= value <= highest]


def has_label_outside(run: Run) -> bool:
    return bool(run.losses and run.targets and _outside(run.losses[0], run.targets))


def stopped_by_ids(case: Case) -> StrayIds | None:
    stray, crash = case.evidence.stray_ids, case.evidence.crash
    return stray if stray and crash and crash.error_type == "IndexError" and stray.site in crash.stack else None


def resize_embeddings(case: Case) -> Iterator[Candidate]:
    target = model_variable(case.program)
    added = case.program.calls("add_special_tokens", "add_tokens")
    last = max([target, *added], key=lambda node: node.lineno) if target else None
    if target and last and (tokenizer := tokenizer_name(case.program, last) or tokenizer_name(case.program, target)):
        line = f"{last_name(target)}.resize_token_embeddings(len({tokenizer}))"
        yield Candidate("Make room for the added tokens.", Editor(case.program).insert_after(last, line))


def _candidates(case: Case, run: Run, loss: Loss, targets: Targets) -> Iterator[Candidate]:
    program, editor, code = case.program, Editor(case.program), code_of(case, run)
    lowest, highest = int(targets.values[0]), int(targets.values[-1])
    column = label_column(run)
    name = editor.quote(column.name, code.call) if code and code.call and column else None
    if generates_text(run) or predicts_own_input(run):
        yield from resize_embeddings(case)
        return
    if lowest > 0 and highest - lowest < max(loss.classes, 2) and not targets.per_token:
        summary = "Number the classes from 0."
        for made in label_expressions(program, targets.batch_key)[:1]:
            yield Candidate(summary, editor.append(made, f" - {lowest}"))
            yield Candidate(summary, editor.replace(made, f"[label - {lowest} for label in {program.text(made)}]"))
        if code and name:
            ways = code.transform_data(f".map(lambda row: {{{name}: row[{name}] - {lowest}}})")
            yield from (Candidate(summary, way) for way in ways[:1])
    if lowest < 0 and code and name and not targets.per_token and targets.values[1:2] == [0]:
        ways = code.transform_data(f".filter(lambda row: row[{name}] >= 0)")
        yield from (Candidate("Leave out the unlabelled rows.", way) for way in ways)
    if lowest >= 0 and loss.kind == "classes" and highest < 2 * len(targets.values) + 2:
        edits = editor.set_keyword(classifier_call(program), "num_labels", highest + 1)
        yield Candidate(f"Give the model {highest + 1} classes.", edits)


def check(case: Case) -> Iterator[Problem]:
    for run, loss, targets in counted_runs(case):
        outside = _outside(loss, targets)
        if not outside or (loss.failed and not _SYMPTOMS.search(crash_text(case, run))):
            continue
        lowest, highest = targets.values[0], targets.values[-1]
        allowed = "0 to 1" if loss.kind == "binary" else f"0 to {loss.classes - 1}"
        yield Problem(
            f"The labels run from {lowest:g} to {highest:g}, and {loss.function} takes {allowed}.",
            labels_site(case.program, run),
            advice=f"Number the classes from 0, with one output for each. Mark ignored targets {loss.ignore_index}.",
            subject=subject_of(case, run),
            evidence={"labels_out_of_range": outside[:8], "rows_checked": targets.rows},
            candidates=list(_candidates(case, run, loss, targets)),
            explains_crash=any(each.failed for each in run.losses),
        )
    stray = stopped_by_ids(case)
    if stray and stray.loss is None:
        yield Problem(
            f"The batch holds token {stray.highest}, and the model has {stray.places:,} embeddings.",
            stray.site,
            advice="Use the model's own tokenizer, and call `resize_token_embeddings` after adding tokens.",
            candidates=list(resize_embeddings(case)),
            explains_crash=True,
        )
    elif stray and not any(has_label_outside(run) for run in case.evidence.runs) and not case.evidence.sampled:
        # A job may count its classes in the training rows, of which a sample lacks some.
        edits = Editor(case.program).set_keyword(classifier_call(case.program), "num_labels", stray.highest + 1)
        yield Problem(
            f"An evaluation has labels from {stray.lowest} to {stray.highest}, and {stray.loss} takes 0 to "
            f"{stray.places - 1}.",
            stray.site,
            advice="Number the classes from 0, with one output for each.",
            candidates=[Candidate(f"Give the model {stray.highest + 1} classes.", edits)] * (stray.lowest >= 0),
            explains_crash=True,
        )


def _effect(case: Case) -> Effect:
    ranges = [
        f"{targets.values[0]:g} to {targets.values[-1]:g} for {loss.classes} outputs"
        for _, loss, targets in counted_runs(case)
        if targets.values
    ]
    return Effect(bool(ranges) and gradients_flow(case).seen, {"labels": ranges[:1]})


RULE = Rule("labels-out-of-range", __doc__, check, _effect)
