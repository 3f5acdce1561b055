"""
The weights do not all stay in RAM, so each step reads them from disk again.

## What is detected
A model runs on the CPU from weights that are still mapped from its checkpoint. The job fits without them, and does not
with them. It is a warning, since the kernel drops mapped pages rather than kill the job.

## Why it hurts
Every pass waits for gigabytes from the disk.

## Fix safety
A smaller batch with more accumulation and checkpointing are safe. Lower precision is unsafe.
"""

from collections.abc import Iterator

from diagnose.memory.host.forecast import Forecast
from diagnose.probe import Case, Effect, Problem, Rule
from diagnose.records.sizes import format_size

from .model_code import search_candidates
from .outlook import HIDES, forecast_of, got_as_far
from .overloads import Overload, is_reported_for_device


def _with_mapped(case: Case, forecast: Forecast) -> Overload | None:
    """The ranks of a machine share what they map."""
    moments = [
        Overload(case, forecast, part.stretch, part.share, need)
        for need, part in forecast.with_model()
        if part.share and part.share.phase == "on the CPU" and part.stretch.model.mapped
    ]
    return max(moments, key=lambda each: each.need + each.stretch.model.mapped, default=None)


def check(case: Case) -> Iterator[Problem]:
    forecast = forecast_of(case)
    worst = _with_mapped(case, forecast) if forecast and not forecast.causes else None
    if worst is None or is_reported_for_device(case):
        return
    mapped, ram = worst.stretch.model.mapped, worst.forecast.study.ram

    def effect(after: Case) -> Effect:
        fixed = forecast_of(after)
        if fixed is None:
            return Effect(False, {})
        left = _with_mapped(after, fixed)
        need = left.need + left.stretch.model.mapped if left else fixed.peak()
        return Effect(need <= ram and not fixed.causes and got_as_far(case, fixed), {"ram_with_mapped_bytes": need})

    if worst.need + mapped > ram:
        yield Problem(
            f"The model reads {format_size(mapped)} of weights from its checkpoint in each pass. The job itself needs "
            f"{format_size(worst.need)}, so {format_size(ram)} of RAM cannot keep them all.",
            worst.forecast.runs[0].model_site,
            advice=worst.advice(f"It runs, but slowly. Allow {format_size(worst.need + mapped)} of RAM."),
            severity="warning",
            evidence={"mapped_bytes": mapped},
            candidates=search_candidates(worst.step),
            effect=effect,
        )


RULE = Rule(
    "host-weights-reread", __doc__, check, lambda case: Effect(not any(check(case)), {}), hides=HIDES, ranked=True
)
