"""
A class has different numbers in the training and the evaluation data.

## What is detected
The class names beside the labels, in a column, a `ClassLabel` or a data set's own table of names, that stand for
other numbers in the evaluation set. That happens when each split numbers the classes that it finds.

## Why it hurts
Right answers are scored as wrong, so a model that has learnt looks as if it had not.

## Example
```python
train.class_encode_column("topic"), valid.class_encode_column("topic")  # bad, if a class is missing from one
valid.cast_column("topic", train.features["topic"])  # good
```

## Fix safety
Unsafe, since it changes the labels. It is offered for a `ClassLabel`.
"""

from collections.abc import Iterator

from diagnose.probe import Candidate, Case, Effect, Problem, Rule
from diagnose.records.evidence import Run

from ..labels.label_code import label_column
from ..shared import code_of
from .sets import training_sets


def _candidates(case: Case, run: Run) -> Iterator[Candidate]:
    code, column = code_of(case, run), label_column(run)
    train, held = (code.given("train_dataset"), code.given("eval_dataset")) if code else (None, None)
    if code and column and train and held and case.program.calls("class_encode_column", "ClassLabel"):
        name = code.editor.quote(column.name, held)
        numbers = f"{{name: n for n, name in enumerate({code.editor.operand(train)}.features[{name}].names)}}"
        edits = code.editor.append(held, f".align_labels_with_mapping({numbers}, {name})")
        yield Candidate("Number the evaluation classes as the training classes are.", edits)


def check(case: Case) -> Iterator[Problem]:
    for subject, run, data in training_sets(case):
        for found in (each for each in data.comparisons if each.classes_renumbered):
            code = code_of(case, run)
            yield Problem(
                f"{found.classes_renumbered} of {found.classes_compared} classes have another number in the "
                "evaluation data than in the training data.",
                found.numbered_at or (code.given_site("eval_dataset") if code and found.by_trainer else found.site),
                advice="Number the classes once, and use that table for every split.",
                subject=subject,
                evidence={"classes_renumbered": found.classes_renumbered, "classes_compared": found.classes_compared},
                candidates=list(_candidates(case, run)),
            )


def _effect(case: Case) -> Effect:
    compared = [each for _, _, data in training_sets(case) for each in data.comparisons if each.classes_compared]
    renumbered = sum(each.classes_renumbered for each in compared)
    return Effect(bool(compared) and not renumbered, {"classes_renumbered": renumbered})


RULE = Rule("data-class-ids-differ", __doc__, check, _effect)
