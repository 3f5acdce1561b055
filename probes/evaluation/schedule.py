"""Puts the full run's evaluation schedule into words."""

from collections.abc import Sequence

from diagnose.records.evidence import Run, Schedule


def describe_schedule(schedule: Schedule) -> str:
    if schedule.is_made_up:
        return "never evaluates" if schedule.strategy == "no" else f"evaluates by {schedule.strategy}"
    total = f"{'an estimated ' if schedule.estimated else ''}{schedule.total_steps:,}"
    steps = [*(["0"] if schedule.on_start else []), *map(str, schedule.first_steps)]
    if not steps:
        return f"never evaluates during {'' if schedule.estimated else 'its '}{total} steps"
    if schedule.evaluations > len(schedule.first_steps):
        steps += [*(["…"] if schedule.evaluations > len(schedule.first_steps) + 1 else []), str(schedule.last_step)]
    return f"evaluates at step{'s' if len(steps) > 1 else ''} {', '.join(steps)} of {total}"


def describe_schedules(runs: Sequence[Run]) -> list[str]:
    described = [describe_schedule(run.schedule) for run in runs if run.schedule]
    kinds = {evaluation.kind for run in runs for evaluation in run.evaluations} - {"scheduled", "sanity"}
    return [*dict.fromkeys(described), *(f"calls {kind}()" for kind in sorted(kinds))]
