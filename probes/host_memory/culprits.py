"""Shares out the growth with the data among the user's lines."""

from collections import Counter
from dataclasses import dataclass

from diagnose.memory.host.forecast import Forecast, Part
from diagnose.records.evidence import Site

_WORTH_NAMING = 0.03  # Of the growth.
_MOSTLY = 0.75


@dataclass(frozen=True)
class Culprit:
    stack: tuple[Site, ...]  # Outermost first.
    size: int  # On all of the data.


def growing_parts(forecast: Forecast) -> list[Part]:
    """The parts that make up the peak in the job's own process, the largest first."""
    parts = forecast.at_peak(without=forecast.besides_data)
    parts = [part for part in parts if part.kind in ("kept", "rise") and part.trend.firm > 0]
    return [part for part in parts if part.trend.growth > 0] or parts


def is_kept(forecast: Forecast, part: Part) -> bool:
    """Whether most of it outlasts its statement."""
    kept = (each.trend.firm for each in forecast.parts if each.kind == "kept" and each.key == part.key)
    return next(kept, 0) > _MOSTLY * part.trend.firm


def at_peak(forecast: Forecast) -> list[Culprit]:
    """The lines behind the peak: by memray where it ran, and otherwise by the statement that was running."""
    parts = growing_parts(forecast)
    total = sum(part.trend.firm for part in parts)
    sizes: Counter[tuple[Site, ...]] = Counter()
    for sign, run in zip((-1, 1), forecast.study.attributions, strict=False):
        sizes.update({tuple(each.stack): sign * each.size for each in run.allocations or ()})
    if not (sizes := +sizes):
        sizes.update({(part.stretch.site,): int(part.trend.firm) for part in parts if part.stretch.site})
    return [
        Culprit(stack, int(total * size / sizes.total()))
        for stack, size in sizes.most_common()
        if size >= sizes.total() * _WORTH_NAMING
    ]


def most_kept(forecast: Forecast) -> Culprit | None:
    """The line that keeps the most data, even if its growth is too faint to rely on."""
    kept = (part for part in forecast.at_peak(without=forecast.besides_data) if part.kind == "kept")
    part = max(kept, key=lambda part: part.trend.high - part.trend.measured, default=None)
    if part and part.stretch.site and part.trend.growth <= 0:
        return Culprit((part.stretch.site,), int(part.trend.estimate if part.trend.slope else part.trend.high))
    return next(iter(at_peak(forecast)), None)


def all_lines(forecast: Forecast) -> list[tuple[Site, ...]]:
    """The stacks of all lines that grow, including those whose own peak is hidden behind a higher one."""
    room = forecast.study.ram - forecast.baseline
    hidden = [part.stretch.site for part in forecast.parts if not part.repetition and part.trend.growth > room / 10]
    return list(dict.fromkeys([*(each.stack for each in at_peak(forecast)), *((site,) for site in hidden if site)]))
