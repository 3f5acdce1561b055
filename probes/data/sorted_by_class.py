"""
The training batches come sorted by class.

## What is detected
A training loader that does not shuffle, over rows that are grouped by their label. Sorted rows that are shuffled, and
mixed rows that are not, are fine.

## Why it hurts
The model learns to answer with the class of the moment, and ends up favouring the last.

## Example
```python
DataLoader(sorted_rows, batch_size=32)  # bad
DataLoader(sorted_rows, batch_size=32, shuffle=True)  # good
```

## Fix safety
Unsafe, since it changes the order of the data.
"""

from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.probe import Candidate, Case, Effect, Problem, Rule
from diagnose.records.data import Order, TrainingData
from diagnose.records.evidence import Run

from ..loader_code import loaders_of
from ..shared import code_of, trains
from ..wording import counted
from .sets import training_sets

_FEWEST_CHANGES = 7  # Changes of class in a shuffled order. With fewer, a sorted order may be chance.


def _sorted(run: Run, data: TrainingData) -> Order | None:
    order = data.order
    classifies = any(loss.kind != "regression" for loss in run.losses)
    if order is None or not classifies or order.batches < 2 or order.changes_if_shuffled < _FEWEST_CHANGES:
        return None
    return order if order.changes <= min(2 * (order.classes - 1), order.changes_if_shuffled / 4) else None


def check(case: Case) -> Iterator[Problem]:
    program, editor = case.program, Editor(case.program)
    for subject, run, data in training_sets(case):
        if order := _sorted(run, data):
            code, loaders = code_of(case, run), loaders_of(program, data.loop)
            candidates = [Candidate("Shuffle the rows.", editor.set_keyword(each, "shuffle", True)) for each in loaders]
            if code and (given := code.given("train_dataset")) and not loaders:
                candidates.append(Candidate("Shuffle the rows.", editor.append(given, ".shuffle(seed=0)")))
            yield Problem(
                "The rows are sorted by class and not shuffled: the label changes "
                f"{counted(order.changes, 'time')} in {order.rows:,} rows.",
                program.site(loaders[0]) if loaders else code.given_site("train_dataset") if code else data.loop,
                advice="Pass `shuffle=True` to the training loader, or shuffle the data.",
                severity="warning",
                subject=subject,
                evidence={
                    "rows_checked": order.rows,
                    "changes_of_class": order.changes,
                    "changes_if_shuffled": round(order.changes_if_shuffled),
                },
                candidates=candidates,
            )


def _effect(case: Case) -> Effect:
    is_sorted = any(_sorted(run, data) for _, run, data in training_sets(case))
    return Effect(trains(case) and not is_sorted, {"sorted_by_class": is_sorted})


RULE = Rule("data-sorted-by-class", __doc__, check, _effect)
