"""
A metric counts positions that the loss ignores.

## What is detected
An accuracy, precision, recall or F1 that is below its best on predictions that are right at every supervised
position, and rises when the ignored positions are given real labels.

## Why it hurts
Padding and sub-word pieces count as errors, so the score says more about the batch lengths than about the model.

## Example
```python
(guesses == labels).mean()  # bad
(guesses == labels)[labels != -100].mean()  # good
```

## Fix safety
There is no automatic fix.
"""

import re
from collections.abc import Iterator

from diagnose.probe import Case, Problem, Rule

from ..wording import listed_as_code
from .calls import evaluations, metrics_are_reported

_AGREEMENT = re.compile(r"acc|f1|precision|recall", re.I)


def check(case: Case) -> Iterator[Problem]:
    for *_, evaluation in evaluations(case):
        call = evaluation.metrics
        if call and (keys := [key for key in call.moved_by_ignored if _AGREEMENT.search(key)]):
            yield Problem(
                f"{listed_as_code(keys)} counts the positions labelled -100 as errors.",
                call.site,
                advice="Keep only the positions where `labels != -100` before you score.",
                severity="warning",
                evidence={"score_of_perfect_predictions": call.good[keys[0]]},
            )


RULE = Rule("eval-scores-ignored-positions", __doc__, check, metrics_are_reported)
