"""
A loop keeps tensors from every turn on the device, until it is full.

## What is detected
Tensors from two turns in a row are still alive a turn later. Their size is extrapolated to the loop's full length. A
slice keeps the whole tensor that it was taken from. It is a warning, since the job may let go of them later, and a
note if the loop's length is unknown or it can end early.

## Why it hurts
Memory grows with each step, and the job fails long after it seemed to fit.

## Example
```python
outputs.append(logits.detach())  # bad
outputs.append(logits.detach().cpu())  # good
```

## Fix safety
Unsafe: the code that reads them later gets tensors on the CPU, which a rehearsal cannot tell from others.
"""

import ast
from collections.abc import Iterator

from diagnose.jobs.program import Program, last_name
from diagnose.memory.device.trace import Kept
from diagnose.memory.host.keepers import keepers_in, loop_at
from diagnose.probe import Candidate, Case, Problem, Rule
from diagnose.records.evidence import Site
from diagnose.records.sizes import format_size

from .job_code import JobCode
from .loads import Load, everything_fits, loads

_LEAVE_THE_DEVICE = ("item", "cpu", "tolist", "numpy", "float", "int", "len", "size", "batch_decode", "decode")
_SOON = 10_000  # Turns.


def _keepers(program: Program, site: Site | None) -> list[ast.expr]:
    """The values that the loop adds to a list or a dict."""
    loop = loop_at(program, site)
    values = [each.value for each in keepers_in(loop) if not each.by_sum] if loop else []
    parts = [
        part
        for value in values
        for part in (
            value.values if isinstance(value, ast.Dict) else value.elts if isinstance(value, ast.Tuple) else [value]
        )
    ]
    return [
        part
        for part in parts
        if not isinstance(part, ast.Constant)
        and not (isinstance(part, ast.Call) and last_name(part) in _LEAVE_THE_DEVICE)
    ]


def _candidates(code: JobCode, keepers: list[ast.expr]) -> Iterator[Candidate]:
    for chosen in [keepers, *([each] for each in keepers if len(keepers) > 1)]:
        moves = (
            code.editor.append(each, ".cpu()" if last_name(each) == "detach" else ".detach().cpu()") for each in chosen
        )
        yield Candidate(
            "Keep them in RAM, so that later code gets them on the CPU.", [edit for move in moves for edit in move]
        )


def _kept_before(load: Load) -> Kept | None:
    """What a loop keeps may fit beside that loop, and leave no room for what follows it."""
    earlier = [each for each in load.forecast.peaks if each.number < load.peak.number and each.section.kept]
    if load.cause != "kept" or any(map(load.forecast.overflows, earlier)):
        return None
    return max(
        (each.section.kept for each in earlier if each.section.kept), key=lambda kept: kept.per_turn, default=None
    )


def check(case: Case) -> Iterator[Problem]:
    for load in loads(case):
        kept = load.section.kept or _kept_before(load)
        if kept is None or load.cause not in (None, "kept") or load.room == float("inf"):
            continue
        full_after = max(int((load.forecast.limits.room - load.own_peak) / kept.per_turn), 1)
        if load.cause is None and (kept.turns or full_after > _SOON):
            continue
        keepers = _keepers(case.program, kept.loop)
        yield Problem(
            f"Each turn of this loop keeps another {format_size(kept.per_turn)} on the device, which is full after "
            f"about {full_after:,} turns{f' of {kept.turns:,}' if kept.turns else ''}.",
            case.program.site(keepers[0]) if keepers else kept.loop,
            advice="Keep numbers with `.item()`, and tensors with `.detach().cpu()`.",
            severity="warning" if load.cause else "note",
            subject=load.subject,
            evidence=load.figures() if load.cause else {},
            candidates=list(_candidates(JobCode(case, load.section), keepers)),
            effect=load.effect(whole=True),
        )


RULE = Rule("device-kept-tensors", __doc__, check, everything_fits)
