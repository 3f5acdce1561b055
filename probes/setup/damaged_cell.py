"""
A cell of the notebook is not valid Python.

## What is detected
A code cell that does not parse, once its magics and shell escapes are set aside.

## Why it hurts
"Run all" stops there, and what the cell defines is missing from every later one. Copying a notebook through a web
page often loses its indentation.

## Fix safety
There is no automatic fix.
"""

from collections.abc import Iterator

from diagnose.probe import Case, Effect, Problem, Rule
from diagnose.records.evidence import Site


def check(case: Case) -> Iterator[Problem]:
    entry = case.program.job.entry
    for damage in entry.damage:
        yield Problem(
            f"Cell {damage.cell} is not valid Python: {damage.message}.",
            Site(str(entry.path), damage.line),
            advice="Correct the cell, then check again.",
            subject=str(damage.cell),
        )


RULE = Rule("setup-damaged-cell", __doc__, check, lambda case: Effect(not case.program.job.entry.damage, {}))
