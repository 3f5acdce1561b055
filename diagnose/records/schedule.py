"""Works out when a Trainer evaluates over its full run, following DefaultFlowCallback."""

import math

from diagnose.records.evidence import Schedule

_SHOWN = 4


def full_schedule(
    *,
    total_steps: int,
    steps_per_epoch: int | None,
    strategy: str,
    interval: int | None,
    delay: float,
    on_start: bool,
    evaluates_last_step: bool = True,
) -> Schedule:
    schedule = Schedule(
        total_steps, steps_per_epoch, strategy, interval if strategy == "steps" else None, delay, on_start
    )
    if strategy == "steps" and interval:
        every, earliest = interval, delay
    elif strategy == "epoch":
        every = steps_per_epoch or total_steps
        earliest, evaluates_last_step = delay * every, True
    else:
        return schedule
    regular = range(every * max(1, math.ceil(earliest / every)), total_steps + 1, every)
    last = [total_steps] if evaluates_last_step and total_steps % every and earliest <= total_steps else []
    schedule.evaluations = len(regular) + len(last)
    schedule.first_steps = [*regular[:_SHOWN], *last][:_SHOWN]
    schedule.last_step = next(iter(last or regular[-1:]), None)
    return schedule
