"""
A `DistributedSampler` gives the same order in every epoch.

## What is detected
Several passes of your own training loop over a sampler that shuffles, with no call of `set_epoch` that changes it.

## Why it hurts
Each GPU sees the same rows in the same batches in every epoch.

## Example
```python
for epoch in range(epochs):
    sampler.set_epoch(epoch)  # good, and bad without it
    for batch in loader: ...
```

## Fix safety
Unsafe, since it changes the order of the data.
"""

import ast
from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.jobs.program import Program, last_name
from diagnose.jobs.source import Edit
from diagnose.probe import Candidate, Case, Effect, Problem, Rule

from ..loader_code import loop_at, looped_over


def set_epoch(program: Program, loop: ast.For) -> list[Edit]:
    outer = next((each for each in program.ancestors(loop) if isinstance(each, ast.For | ast.FunctionDef)), None)
    if isinstance(outer, ast.FunctionDef):
        epoch = next((each.arg for each in outer.args.args if each.arg == "epoch"), None)
    else:
        epoch = last_name(outer.target) if outer else None
    loader = looped_over(program, loop)
    return (
        Editor(program).insert_before(loop, f"{program.text(loader)}.sampler.set_epoch({epoch})")
        if epoch and loader
        else []
    )


def check(case: Case) -> Iterator[Problem]:
    for number, found in enumerate(case.evidence.optimization.reshufflings):
        if len(found.epochs) > 1 and len(set(found.epochs)) == 1:
            loop = loop_at(case.program, found.loop)
            yield Problem(
                "The DistributedSampler is not told the epoch, so every epoch has the same batches in the same order.",
                found.loop,
                advice="Call `sampler.set_epoch(epoch)` before each pass over the loader.",
                severity="warning",
                subject=str(number),
                evidence={"passes": len(found.epochs), "orders": 1},
                candidates=[Candidate("Tell the sampler the epoch.", set_epoch(case.program, loop) if loop else [])],
            )


def _effect(case: Case) -> Effect:
    orders = min((len(set(each.epochs)) for each in case.evidence.optimization.reshufflings), default=0)
    return Effect(orders > 1, {"orders": orders})


RULE = Rule("optimization-same-order", __doc__, check, _effect)
