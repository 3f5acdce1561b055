"""
Every training row has the same class.

## What is detected
A classifier whose whole label column holds one value. The usual cause is taking the first rows of a file that is
sorted by label.

## Why it hurts
The loss falls to 0 at once, and the model answers that class to everything.

## Example
```python
data.select(range(1000))  # bad, on sorted data
data.shuffle(seed=0).select(range(1000))  # good
```

## Fix safety
There is no automatic fix.
"""

from collections.abc import Iterator

from diagnose.probe import Case, Problem, Rule

from ..shared import subject_of
from .effects import loss_is_computed
from .label_code import counted_runs, labels_site

_MIN_ROWS = 16


def check(case: Case) -> Iterator[Problem]:
    for run, loss, targets in counted_runs(case):
        classifies = loss.kind == "classes" and loss.classes > 1 and not targets.per_token and len(run.losses) == 1
        named = "label" in (targets.batch_key or "")  # Ranking losses rightly put the true item first every time.
        if classifies and named and targets.whole_column and targets.rows >= _MIN_ROWS and len(targets.values) == 1:
            yield Problem(
                f"All {targets.total_rows:,} training rows have class {targets.values[0]:g}.",
                labels_site(case.program, run),
                advice="Shuffle the data before you take a part of it, and check how the labels are made.",
                severity="warning",
                subject=subject_of(case, run),
            )


RULE = Rule("labels-single-class", __doc__, check, loss_is_computed)
