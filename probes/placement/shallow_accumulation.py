"""
Gradient accumulation is too low to fill the pipeline.

## What is detected
Fewer than 2F - 1 accumulation steps for F forward stages. Every move to another IPU starts a stage, including the
return to IPU 0 for a tied head. The trainer's `gradient_accumulation_steps` replaces the config's.

## Why it hurts
PopTorch refuses to compile the model.

## Example
```python
IPUConfig(layers_per_ipu=[0, 4, 4, 4])  # bad: the default is 1
IPUConfig(layers_per_ipu=[0, 4, 4, 4], gradient_accumulation_steps=16)  # good
```

## Fix safety
Unsafe: each step then takes more rows.
"""

import functools
from collections.abc import Iterator

from diagnose.probe import Case, Effect, Problem, Rule

from .config_code import ConfigCode
from .reviews import describe_changes, placed


def _is_deep_enough(case: Case, subject: str | None = None) -> Effect:
    own = [each.review for each in placed(case) if subject in (None, each.subject)]
    seen = bool(own) and all(each.reason != "accumulation" for review in own for each in review.violations)
    return Effect(seen, {"accumulation": own[0].values["gradient_accumulation_steps"]} if own else {})


def check(case: Case) -> Iterator[Problem]:
    for each in placed(case):
        for violation in filter(lambda violation: violation.reason == "accumulation", each.review.violations):
            code = ConfigCode(case.program, each.review)
            draft = code.draft.with_enough_accumulation()
            yield Problem(
                violation.message,
                code.site(violation.field),
                advice=f"Set {describe_changes(draft.changes)}, or higher.",
                evidence={"field": violation.field, "broken_rule": violation.reason},
                subject=each.subject,
                candidates=[code.candidate(draft)],
                effect=functools.partial(_is_deep_enough, subject=each.subject),
            )


RULE = Rule("placement-shallow-accumulation", __doc__, check, _is_deep_enough)
