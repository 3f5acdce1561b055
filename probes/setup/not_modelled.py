"""
Some keys of a config are not modelled.

## What is detected
Keys that are switched on or have a value, that the rehearsal does not act on, and that are not known to be without
effect, as those for logging, saving and the learning rate are.

## Why it hurts
The answer is that of the job without them. Where such a key is known to save or to cost memory, the memory probe
says so, and is inconclusive if that could change its verdict.

## Fix safety
There is nothing to fix, so this is a note.
"""

from collections.abc import Iterator

from diagnose.probe import Case, Effect, Problem, Rule

from ..wording import listed_as_code


def check(case: Case) -> Iterator[Problem]:
    recipe = case.program.job.recipe
    if recipe and recipe.unmodelled:
        yield Problem(
            f"The check does not model {listed_as_code(recipe.unmodelled, 30)}.",
            recipe.key_site(recipe.unmodelled[0]),
            advice="Its answers are those for the job without these keys.",
            severity="note",
        )


RULE = Rule("setup-not-modelled", __doc__, check, lambda _: Effect(False, {}))
