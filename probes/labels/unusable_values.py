"""
Labels cannot be made into a tensor.

## What is detected
Labels that are text, that are missing (None or NaN) in some rows, or that differ in length under a collator that
pads only the inputs.

## Why it hurts
The job fails at the first batch that holds such a row, or its loss turns to NaN, which Trainer logs as 0.

## Example
```python
Trainer(model, args, DataCollatorWithPadding(tokenizer), data)  # bad: a label for each token
Trainer(model, args, DataCollatorForSeq2Seq(tokenizer), data)  # good
```

## Fix safety
Safe for a collator that pads the labels. Numbering classes or dropping rows is unsafe.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from diagnose.fixes.trainer_code import TrainerCode, tokenizer_name
from diagnose.probe import Candidate, Case, Effect, Problem, Rule
from diagnose.records.evidence import Run

from ..shared import code_of, crash_text, generates_text, subject_of
from .effects import loss_is_computed
from .label_code import label_column, labels_site

_CANNOT_BATCH = re.compile(
    r"Unable to create tensor|expected sequence of length|too many dimensions|invalid data type|equal size"
    r"|Could not infer dtype|must be real number|cannot be interpreted as an integer|inhomogeneous"
)


class _Fault(NamedTuple):
    message: str
    advice: str
    candidates: list[Candidate]
    argument: str = "train_dataset"  # The Trainer's argument that is to blame.


def _each_way(code: TrainerCode | None, summary: str, method: str) -> list[Candidate]:
    return [Candidate(summary, edits) for edits in code.transform_data(method)] if code else []


def _unlabelled_rows(run: Run) -> int:
    column = label_column(run)
    if any(loss.unreduced for loss in run.losses):  # The job may mask them.
        return 0
    return max(run.targets.missing if run.targets else 0, column.missing if column else 0)


def _fault(case: Case, run: Run) -> _Fault | None:
    code, crash = code_of(case, run), crash_text(case, run)
    column = label_column(run)
    name = code.editor.quote(column.name, code.call) if code and code.call and column else "'labels'"
    if rows := _unlabelled_rows(run):
        drop = _each_way(code, "Leave out the rows without a label.", f".filter(lambda row: row[{name}] is not None)")
        advice = "Fill in those labels, or leave the rows out."
        return _Fault(f"The label is missing in {rows:,} of the rows.", advice, drop)
    if column is None or code is None or not _CANNOT_BATCH.search(crash):
        return None
    if column.kind == "str":
        encode = [] if column.depth else _each_way(code, "Number the classes.", f".class_encode_column({name})")[:1]
        advice = "Map each class name to an integer from 0."
        return _Fault("The labels are text, and the loss needs numbers.", advice, encode)
    tokenizer = tokenizer_name(case.program, code.call)
    if column.depth == 0 or ("Unable to create" in crash and "label" not in crash):
        return None
    collator = "DataCollatorForSeq2Seq" if generates_text(run) else "DataCollatorForTokenClassification"
    edits = code.use_collator(collator, tokenizer) if tokenizer else []
    fix = Candidate(f"Use {collator}, which pads labels.", edits, safe=True)
    message = "The labels differ in length, and the collator does not pad them."
    return _Fault(message, f"Use {collator}.", [fix], "data_collator")


def check(case: Case) -> Iterator[Problem]:
    for run in case.evidence.training_runs:
        if fault := _fault(case, run):
            crash, code = crash_text(case, run), code_of(case, run)
            yield Problem(
                fault.message,
                code.given_site(fault.argument) if code else labels_site(case.program, run),
                advice=fault.advice,
                subject=subject_of(case, run),
                candidates=fault.candidates,
                explains_crash=_CANNOT_BATCH.search(crash) is not None,
            )


def _effect(case: Case) -> Effect:
    computed = loss_is_computed(case)
    unlabelled = sum(map(_unlabelled_rows, case.evidence.training_runs))
    return Effect(computed.seen and not unlabelled, {"rows_without_a_label": unlabelled, **computed.figures})


RULE = Rule("labels-unusable-values", __doc__, check, _effect)
