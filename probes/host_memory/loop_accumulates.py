"""
A loop that runs the model keeps something from every turn, until RAM is full.

## What is detected
What several turns in a row leave behind is extrapolated to the loop's length on all of the data. Tensors are traced
at the model's real size, and the rest is measured. With a GPU as the target, only what is moved off it counts. It is
a note if the loop's length is unknown, if it can end early, or if the job empties the container now and then. In
the first two cases, the probe is inconclusive.

## Why it hurts
A loss that is kept as a tensor keeps its whole graph, and a slice keeps the tensor that it was taken from. Memory
grows with each batch, long after the job seemed to fit.

## Example
```python
losses.append(model(**batch).loss)  # bad
with torch.no_grad():
    losses.append(model(**batch).loss.item())  # good
```

## Fix safety
Safe: the numbers that are kept stay the same, and no gradient is taken from them.
"""

import ast
from collections.abc import Iterator
from dataclasses import replace

from diagnose.memory.host.forecast import Forecast, Part
from diagnose.probe import Case, Problem, Rule
from diagnose.records.sizes import format_size

from .loop_code import LoopCode
from .outlook import HIDES, against_limit, effect_on, everything_fits, forecast_of, severity

_SOON = 20_000  # Turns.
_KINDS = ("loop", "training")


def turns_until_full(forecast: Forecast, part: Part) -> int | None:
    """After how many turns a loop of unknown length fills the RAM, if that is soon."""
    loop = part.repetition
    if loop is None or loop.turns is not None or not loop.per_turn:
        return None
    turns = max(int((forecast.study.ram - forecast.peak(without=forecast.causes)) / loop.per_turn / loop.copies), 1)
    return turns if turns < min(loop.most_turns or _SOON, _SOON) else None


def _problem(case: Case, forecast: Forecast, part: Part) -> Problem | None:
    loop = part.repetition
    assert loop
    code = LoopCode(case.program, loop)
    what = "step of this training" if loop.kind == "training" else "turn of this loop"
    graph = ", mostly an autograd graph" * loop.keeps_graph
    opening = (
        f"Each {what} keeps another {format_size(loop.per_turn)} ({'traced' if loop.traced else 'measured'}){graph}."
    )
    problem = Problem(
        opening,
        case.program.site(code.keepers[0].value) if code.keepers else loop.site,
        advice="Keep only what is needed of each batch: numbers with `.item()`, and no graph, under `torch.no_grad()`.",
        subject=ast.unparse(code.node).partition("\n")[0] if code.node else loop.kind,
    )
    if part.cause in forecast.causes:
        turns = round(part.trend.firm / loop.per_turn)
        message = f"{opening} Over {'about ' * (turns != loop.turns)}{turns:,} of them, that needs "
        message += f"{against_limit(forecast, part.cause)}."
        fixes = list(code.candidates())
        return replace(
            problem, message=message, severity=severity(forecast), candidates=fixes, effect=effect_on(case, _KINDS)
        )
    if full_after := turns_until_full(forecast, part):
        return replace(
            problem, message=f"{opening} If it goes on so, RAM is full after {full_after:,} of them.", severity="note"
        )
    return None


def check(case: Case) -> Iterator[Problem]:
    if forecast := forecast_of(case):
        loops = (part for part in forecast.parts if part.repetition and part.repetition.kind in _KINDS)
        yield from filter(None, (_problem(case, forecast, part) for part in loops))


RULE = Rule("host-loop-accumulates", __doc__, check, everything_fits, hides=HIDES, ranked=True)
