"""The picture of the learning rate over the full run."""

from collections.abc import Iterator

from diagnose.records.pictures import LearningRate
from diagnose.records.result import Result

from ..versions import When, versions
from ..words import count
from . import axes
from .shapes import Figure, Panel, Path, Plot, hover_columns, tip


def _panel(when: When, drawn: LearningRate, highest: float) -> Panel:
    extent = "at most " if drawn.is_limit else "an estimated " * drawn.estimated
    said = f"{drawn.optimizer} in {extent}{count(drawn.total_steps, 'step')}"
    x, y = axes.counts("training (optimizer steps)", drawn.total_steps), axes.rates("learning rate", highest)
    places = [x.at(step + 1) for step in drawn.steps]
    tips = (
        tip(f"Step {n + 1:,}", [("learning rate", f"{rate:.3g}")])
        for n, rate in zip(drawn.steps, drawn.rates, strict=True)
    )
    line = Path.through("line violet", zip(places, map(y.at, drawn.rates), strict=True))
    return Panel(when.titled(said), Plot(said, x, y, paths=[line], columns=hover_columns(places, tips)))


def figures(result: Result) -> Iterator[Figure]:
    shown = versions(result, "learning_rates", ("optimization",), lambda _, drawn: drawn.learning_rates)
    # Each optimizer keeps one scale, so that its versions can be compared.
    highest: dict[int, float] = {}
    for _, curves in shown:
        for number, drawn in enumerate(curves):
            highest[number] = max(highest.get(number, 0), *drawn.rates)
    if shown:
        yield Figure(
            "learning-rate",
            "optimization",
            "The learning rate",
            "Of the full run, worked out from its scheduler and loops. Of several groups, the highest is drawn.",
            [_panel(when, drawn, highest[number]) for when, curves in shown for number, drawn in enumerate(curves)],
        )
