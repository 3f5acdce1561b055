"""
A job on several GPUs does not fit on each of them.

## What is detected
The peak of one rank above the GPU's memory, or, as a warning, within a tenth of it. torch's own DDP and FSDP are
traced. For DeepSpeed ZeRO, its published formulas stand in for the model's state, beside traced activations.

## Why it hurts
More GPUs do not help by themselves: under DDP each holds the whole model, and a second copy of its gradients.

## Fix safety
A higher stage or offload is safe, and costs speed. Going from DDP to FSDP in mixed precision is unsafe, since
weights and reductions then have other precisions.
"""

from collections.abc import Iterator

from diagnose.probe import Candidate, Case, Effect, Problem, Rule
from diagnose.records.sizes import format_size

from .sharding_code import ShardingCode
from .spreads import in_words, spread_of


def _fits(case: Case) -> Effect:
    spread = spread_of(case)
    if spread is None:
        return Effect(False, {})
    load, figures = spread.load, {"sharding": str(spread.ranks.sharding), "peak_bytes": spread.load.peak.allocated}
    return Effect(load.section.complete and load.cause is None and not load.peak.is_tight, figures)


def check(case: Case) -> Iterator[Problem]:
    spread = spread_of(case)
    if spread is None or not (spread.is_distributed and spread.overflows):
        return
    load, now, code = spread.load, spread.ranks.sharding, ShardingCode(case.program, spread)
    suggested = in_words(spread.suggestion, spread) if spread.suggestion else "no number of these GPUs should fit"
    yield Problem(
        f"On {spread}, each rank needs {format_size(load.peak.allocated)}, {load.against_limit()}.",
        code.site(),
        advice=f"{suggested[0].upper()}{suggested[1:]}.",
        severity=load.severity,
        evidence={"peak_bytes": load.peak.allocated, "usable_bytes": int(load.forecast.limits.room)},
        candidates=[
            Candidate(f"Use {each}.", code.to(each), safe=each.method == now.method or not spread.ranks.is_mixed)
            for each in spread.worth_tracing()
        ],
        is_fixed_first=load.cause == "model",  # Ahead of changes to what is learnt, and behind a smaller batch.
    )


RULE = Rule("placement-rank-overflow", __doc__, check, _fits, hides=("device-",), ranked=True)
