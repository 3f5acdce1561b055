"""
Evaluation reports only its timings.

## What is detected
An evaluation with neither a loss nor metrics. Trainer computes them only if the batch holds every name in
`label_names`, which defaults to the parameters of `forward` that contain "label".

## Why it hurts
Training is normal and nothing warns. The time spent evaluating gives no figure.

## Example
```python
TrainingArguments("out")  # bad: forward(self, input_ids, targets)
TrainingArguments("out", label_names=["targets"])  # good
```

## Fix safety
Safe for `label_names`. Renaming a column of the evaluation set is a guess, and unsafe.
"""

from collections.abc import Iterator

from diagnose.fixes.trainer_code import TrainerCode
from diagnose.probe import Candidate, Case, Effect, Problem, Rule
from diagnose.records.evidence import Evaluation, Run, TrainerSetup

from ..shared import subject_of
from ..wording import listed_as_code
from .calls import evaluations, reported, results, stops_on_absent_result

_INPUTS = ("input_ids", "attention_mask", "token_type_ids", "position_ids", "pixel_values", "input_features")


def _label_keys(run: Run, setup: TrainerSetup, evaluation: Evaluation) -> list[str]:
    if present := [name for name in setup.label_names if name in evaluation.batch_keys]:
        return present
    if run.targets and run.targets.batch_key in evaluation.batch_keys:
        return [run.targets.batch_key] if run.targets.batch_key else []
    return [key for key in evaluation.batch_keys if not key.endswith(_INPUTS)]


def _renames(setup: TrainerSetup, code: TrainerCode) -> Iterator[Candidate]:
    trained_on = {column.name for column in setup.columns}
    others = [
        column for column in setup.eval_columns if column.name not in trained_on and column.kind in ("int", "float")
    ]
    if len(others) == 1 and (given := code.given("eval_dataset")):
        quote = code.editor.quote
        edits = code.editor.append(given, f".rename_column({quote(others[0].name, given)}, {quote('labels', given)})")
        yield Candidate(f"Use the column `{others[0].name}` as the labels.", edits)


def _is_empty(evaluation: Evaluation) -> bool:
    return evaluation.kind != "predict" and evaluation.keys is not None and not results(evaluation)


def check(case: Case) -> Iterator[Problem]:
    for run, setup, code, evaluation in evaluations(case):
        if not _is_empty(evaluation):
            continue
        keys = _label_keys(run, setup, evaluation)
        absent = [name for name in setup.label_names if name not in evaluation.batch_keys]
        cause = (
            f"its batches lack {listed_as_code(absent)}" if absent else "Trainer does not know which inputs are labels"
        )
        by_name = Candidate(
            "Tell Trainer which inputs are labels.", code.set(label_names=keys) if keys else [], safe=True
        )
        yield Problem(
            f"Evaluation gives no loss and no metrics, because {cause}.",
            code.setting_site("label_names") if keys else code.given_site("eval_dataset"),
            advice=f"Set `label_names={keys}`."
            if keys
            else "Give the evaluation set the labels that the training set has.",
            subject=subject_of(case, run),
            evidence={"label_names": setup.label_names, "batch_keys": evaluation.batch_keys},
            candidates=[by_name, *_renames(setup, code)],
            explains_crash=stops_on_absent_result(case),
        )


def _effect(case: Case) -> Effect:
    calls = [evaluation.metrics for *_, evaluation in evaluations(case) if evaluation.metrics]
    return Effect(bool(calls) or any(key.endswith("loss") for key in reported(case)), {"reports": reported(case)})


RULE = Rule("eval-no-loss", __doc__, check, _effect, hides=("eval-",))
