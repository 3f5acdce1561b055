"""
The run's checkpoints do not fit the disk.

## What is detected
The size of each save at the model's real shape, with the optimizer's state, times the number that the full run keeps.
That is compared with `--disk`, or else with what is free where the job saves. For a device that is not this machine's,
only `--disk` counts. It is confirmed on the full-shape model.

## Why it hurts
The job stops in the middle of a save, and its newest checkpoint is cut short. With Adam, a checkpoint is three times
the size of the model, and by default a Trainer keeps one for every 500 steps.

## Example
```python
TrainingArguments("out", save_steps=100)  # bad, on a long run
TrainingArguments("out", save_steps=100, save_total_limit=2)  # good
```

## Fix safety
Unsafe: older checkpoints are deleted.
"""

from collections.abc import Iterator

from diagnose.probe import Candidate, Case, Effect, Problem, Rule
from diagnose.records.sizes import format_size

from ..shared import code_of
from .footprint import footprint, free_space, peak

_MOST_KEPT = 3


def check(case: Case) -> Iterator[Problem]:
    series = footprint(case)
    free, needed = free_space(case, series), peak(series)
    if free is None or needed <= free:
        return
    largest = max(series, key=lambda each: each.size * each.at_once)
    site, candidates, advice = largest.site, [], "Keep fewer checkpoints, or save to a larger disk."
    if largest.plan and (code := code_of(case, case.evidence.runs[largest.plan.run])):
        site = code.setting_site("save_total_limit", "save_steps", "save_strategy")
        others = sum(each.size * each.kept for each in series if each is not largest)
        limit = min(free // largest.size - 1, (free - others) // largest.size, _MOST_KEPT)
        advice = "Set `save_total_limit`, leave the optimizer out with `save_only_model=True`, or use a larger disk."
        if limit >= 1:
            kept = f"the last {limit} checkpoints" if limit > 1 else "only the last checkpoint"
            candidates.append(Candidate(f"Keep {kept}.", code.set(save_total_limit=limit)))
    count = f"{largest.at_once:,} checkpoints" if largest.at_once > 1 else "a checkpoint"
    yield Problem(
        f"The run needs an estimated {format_size(needed)} of disk, with {count} of {format_size(largest.size)} "
        f"at once. {format_size(free)} is free{' there now' * (case.disk is None)}.",
        site,
        advice + " If it trains elsewhere, give `--disk`." * (case.disk is None),
        severity="warning" if case.disk is None else "error",
        evidence={
            "checkpoint_bytes": largest.size,
            "checkpoints": largest.at_once,
            "needed_bytes": needed,
            "free_bytes": free,
        },
        candidates=candidates,
    )


def _effect(case: Case) -> Effect:
    series = footprint(case)
    free = free_space(case, series)
    return Effect(bool(series) and free is not None and peak(series) <= free, {"disk": format_size(peak(series))})


RULE = Rule("checkpoint-disk-full", __doc__, check, _effect, needs_full_shape=True, is_about_machine=True)
