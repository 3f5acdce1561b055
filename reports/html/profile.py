"""The timeline of a profiled run."""

from collections.abc import Iterator

from diagnose.records.pictures import ProfileSeries, Stage
from diagnose.records.result import Result
from diagnose.records.sizes import format_size

from . import axes
from .shapes import Block, Dot, Figure, Panel, Path, Plot, Table, hover_columns, tip

_COLOURS = ("orange", "blue", "violet")


def _lanes(stages: list[Stage], x: axes.Axis) -> dict[str, list[Block]]:
    lanes: dict[str, list[Block]] = {}
    for stage in stages:
        left = x.at(stage.start_seconds)
        lanes.setdefault(stage.name, []).append(Block("", left, round(x.at(stage.end_seconds) - left, 2)))
    return lanes


def _timeline(series: ProfileSeries, colour: str, seconds: float, stages: list[Stage]) -> Plot:
    x, y = axes.time("time", seconds), axes.memory("memory", series.peak_bytes, series.limit_bytes)
    points = [(x.at(each.seconds), y.at(each.bytes)) for each in series.readings]
    top = max(series.readings, key=lambda each: each.bytes)
    tips = (
        tip(
            format_size(each.bytes),
            [("in", each.phase), ("steps", f"{each.steps:,}"), ("seconds", f"{each.seconds:,.1f}")],
        )
        for each in series.readings
    )
    plot = Plot(
        f"{series.name} peaks at {format_size(top.bytes)}",
        x,
        y,
        [
            Path.through(f"band {colour}", [(points[0][0], 0), *points, (points[-1][0], 0)]),
            Path.through(f"line {colour}", points),
        ],
        columns=hover_columns([place for place, _ in points], tips),
        dots=[Dot("peak", x.at(top.seconds), y.at(top.bytes), label=f"peak {format_size(top.bytes)}")],
        lanes=_lanes(stages, x),
    )
    plot.draw_limit("limit", series.limit_bytes)
    return plot


def figures(result: Result) -> Iterator[Figure]:
    series = [each for each in result.profile.series if each.readings] if result.profile else []
    if not (result.profile and series):
        return
    stages = result.profile.stages
    seconds = max([*(each.readings[-1].seconds for each in series), *(each.end_seconds for each in stages)])
    yield Figure(
        "timeline",
        "",
        "Memory through the run",
        "Measured. Each point is the highest reading of its stretch of time."
        + " The bars below say what the job was doing, and overlap where phases took turns." * bool(stages),
        [
            Panel(each.name, _timeline(each, _COLOURS[n % len(_COLOURS)], seconds, stages))
            for n, each in enumerate(series)
        ],
        side_by_side=False,
    )
    rows = [
        [phase, *(format_size(each.by_phase[phase]) if phase in each.by_phase else "" for each in series)]
        for phase in dict.fromkeys(phase for each in series for phase in each.by_phase)
    ]
    table = Table(["phase", *(each.name for each in series)], rows)
    yield Figure("phases", "", "The peak of each phase", "Measured.", [Panel("", table)])
