"""
Evaluation rows are training rows too.

## What is detected
A fifth of the evaluation rows, or a tenth where those are at least 50, with the same content as a training row.
Rows that are too short to tell, toy data that repeats a few rows, and a job that evaluates on the very set that it
trains on are not reported. Nor is a part of the training set that is scored beside a clean one.

## Why it hurts
The scores reward memory. They look better than they will on new data, and choose the most overfitted checkpoint.

## Example
```python
train, valid = oversample(data).train_test_split(0.2).values()  # bad
train, valid = data.train_test_split(0.2).values(); train = oversample(train)  # good
```

## Fix safety
Unsafe, since it takes rows out of the training set.
"""

import ast
from collections.abc import Iterator

from diagnose.fixes.editor import Editor, together
from diagnose.jobs.program import Program
from diagnose.probe import Candidate, Case, Effect, Problem, Rule
from diagnose.records.data import Comparison, TrainingData
from diagnose.records.evidence import Run, Site

from ..shared import code_of
from .sets import training_sets

_FEWEST_SHARED, _MANY_SHARED = 3, 50
_TOY_ROWS, _TOY_REPEATS = 12, 5


def _leaks(found: Comparison) -> bool:
    is_toy = found.distinct <= _TOY_ROWS or found.distinct * _TOY_REPEATS <= found.rows + found.training_rows
    # The job's own loop may run the model over all of its data for other reasons than a score.
    if is_toy or found.is_same_set or (found.covers_training and not found.by_trainer):
        return False
    share = 0.1 if found.shared_distinct >= _MANY_SHARED else 0.2
    return found.shared_distinct >= _FEWEST_SHARED and found.shared_rows >= share * found.rows


def _leaking(data: TrainingData) -> Iterator[Comparison]:
    has_clean_set = any(each.shared_rows < 0.1 * each.rows for each in data.comparisons)
    return (each for each in data.comparisons if _leaks(each) and not (has_clean_set and each.shared_rows == each.rows))


def _site(case: Case, run: Run, found: Comparison) -> Site | None:
    splits = case.program.calls("train_test_split", "random_split")
    if len(splits) == 1:
        return case.program.site(splits[0])
    code = code_of(case, run)
    return code.given_site("eval_dataset") if code and found.by_trainer else found.site


def _without_held_rows(program: Program, train: ast.expr, held: ast.expr, column: str, is_table: bool) -> Candidate:
    editor = Editor(program)
    key = f"tuple(map(int, row[{editor.quote(column, train)}]))"
    test = f"{key} not in held_out"
    if is_table:
        rest = editor.append(train, f".filter(lambda row: {test})")
    else:
        rest = editor.replace(train, f"[row for row in {program.text(train)} if {test}]")
    listing = editor.insert_before(train, f"held_out = {{{key} for row in {program.text(held)}}}")
    return Candidate("Leave the evaluation rows out of the training set.", together(listing, rest))


def _candidates(case: Case, run: Run, data: TrainingData, found: Comparison) -> Iterator[Candidate]:
    code = code_of(case, run)
    if code is None or found.by_source or "input_ids" not in (each.name for each in code.setup.columns):
        return
    train, held = code.given("train_dataset"), code.given("eval_dataset")
    if train and held and not case.program.bindings("held_out", train):
        yield _without_held_rows(case.program, train, held, "input_ids", data.is_table)


def check(case: Case) -> Iterator[Problem]:
    for subject, run, data in training_sets(case):
        for found in _leaking(data):
            yield Problem(
                f"{found.shared_rows:,} of {found.rows:,} evaluation rows are training rows too.",
                _site(case, run, found),
                advice="Split first, and repeat or augment only the training rows. Remove duplicates before the split.",
                severity="warning",
                subject=subject,
                evidence={
                    "shared_rows": found.shared_rows,
                    "evaluation_rows_checked": found.rows,
                    "training_rows_checked": found.training_rows,
                },
                candidates=list(_candidates(case, run, data, found)),
            )


def _effect(case: Case) -> Effect:
    compared = [each for _, _, data in training_sets(case) for each in data.comparisons if each.rows]
    shared = sum(each.shared_rows for each in compared)
    return Effect(bool(compared) and not shared, {"shared_rows": shared})


RULE = Rule("data-eval-in-training", __doc__, check, _effect)
