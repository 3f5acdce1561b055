"""
A limit on length filters out most of the training rows.

## What is detected
A `filter` on the way to the training set that drops two thirds of the rows, and keeps just the shortest. A filter that
chooses rows by anything else, such as a language, is taken as deliberate.

## Why it hurts
Nothing warns. The model trains on a small part of the data, and only on short texts.

## Example
```python
data.filter(lambda row: len(row["text"]) <= max_tokens)  # bad: it counts characters
data.filter(lambda row: len(row["input_ids"]) <= max_tokens)  # good
```

## Fix safety
There is no automatic fix.
"""

from collections.abc import Iterator

from diagnose.probe import Case, Effect, Problem, Rule
from diagnose.records.data import Cut

from ..labels.all_ignored import has_empty_rows
from ..shared import trains
from .sets import training_sets

_FEWEST_ROWS = 12


def _drops_most(cut: Cut) -> bool:
    return cut.by == "filter" and cut.by_length and cut.given >= _FEWEST_ROWS and 3 * cut.kept <= cut.given


def check(case: Case) -> Iterator[Problem]:
    for subject, run, data in training_sets(case):
        for cut in filter(_drops_most, data.cuts if not has_empty_rows(run) else ()):
            yield Problem(
                f"This keeps only the shortest {cut.kept:,} of {cut.given:,} rows.",
                cut.site,
                advice="Check that the limit counts what you mean. Raise it, or truncate or split the long rows.",
                severity="warning",
                subject=subject,
                evidence={"rows": cut.given, "rows_kept": cut.kept, "longest_kept": cut.limit, "longest": cut.longest},
            )


def _effect(case: Case) -> Effect:
    dropped = sum(cut.given - cut.kept for _, _, data in training_sets(case) for cut in filter(_drops_most, data.cuts))
    return Effect(trains(case) and not dropped, {"rows_dropped": dropped})


RULE = Rule("data-rows-dropped", __doc__, check, _effect)
