"""
A classifier has a single output.

## What is detected
Cross-entropy over one class, or `num_labels=1` with integer class labels, for which transformers silently picks a
regression loss. It is not reported where `problem_type="regression"` is set, or where the labels look like ratings
and the job never takes an argmax.

## Why it hurts
The loss falls, but the argmax of one output is always class 0.

## Example
```python
BertConfig(num_labels=1)  # bad, with labels 0 and 1
BertConfig(num_labels=2)  # good
```

## Fix safety
Unsafe, since it changes the model's head and its loss.
"""

from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.probe import Candidate, Case, Problem, Rule

from ..shared import subject_of
from .effects import loss_is_computed
from .label_code import classifier_call, counted_runs


def check(case: Case) -> Iterator[Problem]:
    program = case.program
    for run, loss, targets in counted_runs(case):
        if loss.classes != 1 or loss.failed or not targets.values:
            continue
        guessed = loss.kind == "regression" and loss.inside_library and run.model and not run.model.problem_type
        picks_a_class = bool(program.calls("argmax")) and all(float(value).is_integer() for value in targets.values)
        are_classes = len(targets.values) > 1 and (
            picks_a_class or (targets.values == [0, 1] and not loss.target_is_float)
        )
        if not (loss.kind == "classes" and not loss.target_is_float) and not (guessed and are_classes):
            continue
        classes, call = max(int(targets.values[-1]) + 1, 2), classifier_call(program)
        setting = program.argument(call, "num_labels")
        outcome = "it is trained as a regression" if guessed else "its loss is always 0"
        yield Problem(
            f"The model has one output for {classes} classes, so {outcome} and its argmax is always class 0.",
            program.site(setting) if setting else loss.site,
            advice=f'Give the model {classes} outputs. For a regression, set `problem_type="regression"`.',
            subject=subject_of(case, run),
            evidence={"loss": loss.function, "labels": targets.values[:10]},
            candidates=[
                Candidate(
                    f"Give the model {classes} outputs.", Editor(program).set_keyword(call, "num_labels", classes)
                )
            ],
        )


RULE = Rule("labels-single-output", __doc__, check, loss_is_computed)
