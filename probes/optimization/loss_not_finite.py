"""
The first losses or gradients are not finite.

## What is detected
A loss that is NaN or infinite before the first optimizer step, or whose input holds NaN, and a first gradient that is
NaN. Where the rehearsal made the batch smaller and the input is finite, it is only a note.

## Why it hurts
One step on it fills the weights with NaN. `Trainer` logs such a loss as 0.

## Example
```python
(features - features.mean(0)) / features.std(0)  # bad, if a column is constant
(features - features.mean(0)) / features.std(0).clamp(min=1e-6)  # good
```

## Fix safety
There is no automatic fix.
"""

from collections.abc import Iterator

from diagnose.probe import Case, Effect, Problem, Rule

from .loop_code import run_of


def check(case: Case) -> Iterator[Problem]:
    if (found := case.evidence.optimization.not_finite) is None:
        return
    run = run_of(case, found.run)
    if run and run.targets and (run.targets.missing or not run.targets.supervised) and not found.input_has_nan:
        return  # The labels probe names the cause.
    yield Problem(
        f"The {found.what} of batch {found.backward_pass} is not finite."
        + " Its input holds NaN." * found.input_has_nan,
        found.site,
        advice="Fill in or leave out missing values, and check what the inputs are divided by."
        if found.input_has_nan
        else "Look for a logarithm, root or division that can meet 0, and for a row that is masked whole.",
        severity="note" if case.evidence.batches_trimmed and not found.input_has_nan else "error",
        evidence={"batch": found.backward_pass, "input_has_nan": found.input_has_nan},
    )


def _effect(case: Case) -> Effect:
    seen = case.evidence.optimization
    return Effect(seen.finite_losses > 0 and seen.not_finite is None, {"finite_losses": seen.finite_losses})


RULE = Rule("optimization-loss-not-finite", __doc__, check, _effect, needs_full_shape=True)
