"""The trace, reduced to what a report draws."""

import bisect
from collections import Counter
from collections.abc import Iterator

from diagnose.memory.device.forecast import Forecast, Peak, forecast_of
from diagnose.memory.device.trace import Trace
from diagnose.probe import Case
from diagnose.records.pictures import MOST_POINTS, Histogram, ModuleShare, Pictures, Span, Step

from .summary import summarise

_MOST_MODULES = 150
_MOST_BINS = 48
_STATE = ("weights", "gradients", "optimizer")  # Shards and flat buffers mix modules.


def _window(trace: Trace, peak: Peak) -> range:
    """The events of the pass that peaks, up to the next pass or the section's last allocation."""
    starts, sections = peak.section.batch_starts, trace.allocations.section
    own = [place for place, event in enumerate(trace.events) if event > 0 and sections[event] == peak.number]
    following = bisect.bisect_right(starts, peak.position)
    start = starts[following - 1] if following else own[0]
    stop = starts[following] if following < len(starts) else len(trace.events)
    return range(start, own[bisect.bisect_left(own, stop) - 1] + 1)


def _spans(trace: Trace, window: range, moved: list[int]) -> list[Span]:
    columns = trace.allocations
    made = [(moved[place], event) for place, event in enumerate(trace.events[window.start : window.stop]) if event > 0]
    backward = [place for place, event in made if columns.module[event] == "backward pass"]
    if not backward:
        return []
    updates = [place for place, event in made if place > backward[-1] and columns.category[event] == "optimizer"]
    return [Span("forward", 0), Span("backward", backward[0]), *(Span("optimizer", place) for place in updates[:1])]


def _step(forecast: Forecast, peak: Peak) -> Step:
    import numpy as np  # The static pass has no use for it.

    trace, window = forecast.trace, _window(forecast.trace, peak)
    events = np.array(trace.events[: window.stop], np.int64)
    changes = np.sign(events) * np.array(forecast.sizes, np.int64)[abs(events)]
    totals, moved = np.cumsum(changes), np.cumsum(abs(changes[window.start :]))
    numbers = (moved / (int(moved[-1]) + 1) * MOST_POINTS).astype(int)
    stretches = np.split(np.array(window), np.flatnonzero(np.diff(numbers)) + 1)
    highest = np.array([each[totals[each].argmax()] for each in stretches])
    category_of = np.array(trace.allocations.category)[abs(events)]
    sizes = {str(name): np.cumsum(changes * (category_of == name))[highest] for name in np.unique(category_of)}
    categories = {name: each.tolist() for name, each in sizes.items() if each.any()}
    spans = _spans(trace, window, moved.tolist())
    return Step(peak.section.kind, moved[highest - window.start].tolist(), categories, spans)


def _modules(forecast: Forecast, peak: Peak) -> list[ModuleShare]:
    trace, columns = forecast.trace, forecast.trace.allocations
    events = set(trace.events[: peak.position + 1])
    sizes: Counter[tuple[str, str]] = Counter()
    category: str
    for each in (event for event in events if event > 0 and -event not in events):
        category = columns.category[each]
        module = (
            trace.owners.get(each) or columns.module[each] or ("state of several modules" if category in _STATE else "")
        )
        sizes[module, category] += forecast.sizes[each]
    for (module, category), size in sizes.most_common()[_MOST_MODULES:]:
        sizes[module, category] -= size
        sizes["smaller modules", category] += size
    return [ModuleShare(module, category, size) for (module, category), size in sizes.most_common() if size]


def _histograms(forecast: Forecast) -> Iterator[Histogram]:
    """Of the training data, or else of whatever peaks."""
    peaks = sorted(forecast.peaks, key=lambda peak: (peak.section.kind != "training", -peak.allocated))
    data = next((peak.section.data for peak in peaks if peak.section.data), None)
    for name, counts in (("inputs", data.lengths), ("targets", data.target_lengths)) if data else ():
        if counts and max(counts):
            width = max(counts) // _MOST_BINS + 1
            rows = [0] * (max(counts) // width + 1)
            for length, count in counts.items():
                rows[length // width] += count
            yield Histogram(name, width, rows)


def pictures(case: Case) -> Pictures:
    if case.trace is None or summarise(case) is None:
        return Pictures()
    forecast = forecast_of(case.trace)
    assert forecast.highest
    return Pictures(
        step=_step(forecast, forecast.highest),
        modules=_modules(forecast, forecast.highest),
        lengths=list(_histograms(forecast)),
    )
