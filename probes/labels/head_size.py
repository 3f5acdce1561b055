"""
The checkpoint's head has another number of classes.

## What is detected
A fine-tuned classifier that is loaded with a different `num_labels`. The size comes from the checkpoint's
headers, or else from its own config, so no weights are read.

## Why it hurts
Loading fails, after the weights have been downloaded.

## Example
```python
AutoModelForTokenClassification.from_pretrained(name, num_labels=3)  # bad: it was trained with 9
AutoModelForTokenClassification.from_pretrained(name, num_labels=3, ignore_mismatched_sizes=True)  # good
```

## Fix safety
Unsafe, since the trained head is replaced by a new one.
"""

from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.probe import Candidate, Case, Problem, Rule

from ..source_code import call_at
from .effects import loss_is_computed


def check(case: Case) -> Iterator[Problem]:
    crash = case.evidence.crash
    if crash and "ignore_mismatched_sizes" in crash.message:
        call = call_at(case.program, crash.site, "from_pretrained")
        edits = Editor(case.program).set_keyword(call, "ignore_mismatched_sizes", True)
        yield Problem(
            f"The model cannot be loaded: {crash.message}.",
            crash.site,
            advice="Pass `ignore_mismatched_sizes=True` to train a new head, or keep the checkpoint's `num_labels`.",
            candidates=[Candidate("Train a new head.", edits)],
            explains_crash=True,
        )


RULE = Rule("labels-head-size", __doc__, check, loss_is_computed)
