"""The picture of when a job is evaluated."""

from collections.abc import Iterator

from diagnose.records.pictures import EvaluationSchedule
from diagnose.records.result import Result

from ..versions import When, versions
from ..words import count
from . import axes
from .shapes import Dot, Figure, Panel, Plot, tip


def _panel(heading: When, schedule: EvaluationSchedule) -> Panel:
    total = f"{'an estimated ' * schedule.estimated}{count(schedule.total_steps, 'step')}"
    said = f"{count(schedule.evaluations, 'evaluation') if schedule.evaluations else 'no evaluation'} in {total}"
    if len(schedule.steps) < schedule.evaluations:
        said += f", of which {len(schedule.steps):,} are drawn"
    x = axes.counts("training (optimizer steps)", schedule.total_steps)
    dots = [Dot("event teal", x.at(step), 50, tip("Evaluation", [("step", f"{step:,}")])) for step in schedule.steps]
    return Panel(heading.titled(said), Plot(said, x, None, dots=dots))


def figures(result: Result) -> Iterator[Figure]:
    shown = versions(result, "schedules", ("eval",), lambda _, drawn: drawn.schedules)
    evaluates = any(each.evaluations for _, schedules in shown for each in schedules)
    if shown and (evaluates or any(finding.probe == "eval" for finding in result.findings)):
        yield Figure(
            "schedule",
            "eval",
            "The evaluation schedule",
            "Of the full run, worked out from the Trainer's settings. The job's own calls of `evaluate()` come on top.",
            [_panel(heading, each) for heading, schedules in shown for each in schedules],
            side_by_side=False,
        )
