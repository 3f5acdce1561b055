"""Replays a trace: where each section peaks, what the allocator holds, and whether a request is refused."""

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from diagnose.devices.cuda import round_up
from diagnose.devices.limits import Limits, allocator_for, limits_of
from diagnose.devices.trace import EMPTY_CACHE, Category, Section, Shape, Trace
from diagnose.devices.unrolling import Scale, unrolled

_ALIGNMENT = {"cuda": 512, "mps": 256, "cpu": 1}


class Refusal(NamedTuple):
    """The first request for which the simulated allocator had no room."""

    requested: int
    held: int


@dataclass
class Peak:
    """Of one section."""

    number: int
    section: Section
    allocated: int = 0
    categories: Counter[Category] = field(default_factory=Counter)
    modules: Counter[str] = field(default_factory=Counter)  # The activations alone.
    largest: int = 0  # Its largest single tensor.
    largest_by_growth: dict[Shape, int] = field(default_factory=dict)
    refused: Refusal | None = None


class Forecast:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.limits: Limits = limits_of(trace)
        self._sizes = [round_up(size, _ALIGNMENT[trace.target.kind]) for size in trace.allocations.size]
        self._spans = self._find_spans()
        self.peaks = [self._peak(number) for number in self._spans]
        self.highest = max(self.peaks, key=lambda peak: peak.allocated, default=None)
        self.reserved = self._replay()

    def _find_spans(self) -> dict[int, tuple[int, int]]:
        """The events from each section's first allocation to its last."""
        spans: dict[int, tuple[int, int]] = {}
        sections, sizes = self.trace.allocations.section, self._sizes
        for position, event in enumerate(self.trace.events):
            if event > 0 and sizes[event]:
                spans[sections[event]] = spans.get(sections[event], (position,))[0], position + 1
        return spans

    def _highest(self, section: int, sizes: list[int]) -> tuple[int, int]:
        """The most bytes in use right after an allocation of this section, and that event's position."""
        events, sections = self.trace.events[: self._spans[section][1]], self.trace.allocations.section
        in_use = itertools.accumulate(sizes[event] if event > 0 else -sizes[-event] for event in events)
        moments = zip(in_use, itertools.count(), events, strict=False)
        return max((total, position) for total, position, event in moments if event > 0 and sections[event] == section)

    def _peak(self, number: int) -> Peak:
        trace, columns = self.trace, self.trace.allocations
        allocated, position = self._highest(number, self._sizes)
        peak = Peak(number, trace.sections[number], allocated)
        events = trace.events[: position + 1]
        for each in {event for event in events if event > 0} - {-event for event in events}:
            peak.categories[columns.category[each]] += self._sizes[each]
            if columns.category[each] == "activations":
                peak.modules[columns.module[each]] += self._sizes[each]
        for size, section, kind, growth in zip(
            columns.size, columns.section, columns.category, columns.growth, strict=True
        ):
            if section == number and kind != "kept":
                peak.largest = max(peak.largest, size)
                if kind != "predictions" and size > peak.largest_by_growth.get(growth, 0):
                    peak.largest_by_growth[growth] = size
        return peak

    def _replay(self) -> int:
        """The most that the allocator holds. A run that fails is followed to its end, to tell what it would need."""
        trace, unmanaged = self.trace, set(self.trace.outside_allocator)
        outside = sum(self._sizes[number] for number in unmanaged)
        allocator = allocator_for(trace, self.limits, outside)
        if allocator is None:
            return self.highest.allocated if self.highest else 0
        most = 0
        refused: dict[int, Refusal] = {}
        for key, number, size in unrolled(trace):
            if key == EMPTY_CACHE:
                allocator.empty_cache()
            elif number in unmanaged:
                continue
            elif key < 0:
                allocator.free(-key)
            else:
                held = allocator.reserved + outside
                if not allocator.allocate(key, size):
                    refused.setdefault(trace.allocations.section[number], Refusal(size, held))
                most = max(most, allocator.reserved)
        for peak in self.peaks:
            peak.refused = refused.get(peak.number)
        return most + outside

    def estimate(self, peak: Peak, shape: Shape, factors: Iterable[Callable[[int], float]] = ()) -> int:
        """The section's peak with another batch, and with each allocation's size changed by the factors."""
        sizes = self._resized(peak, shape)
        for factor in factors:
            sizes = [size and int(size * factor(number)) for number, size in enumerate(sizes)]
        return self._highest(peak.number, sizes)[0]

    def _resized(self, peak: Peak, shape: Shape) -> list[int]:
        columns, scale = self.trace.allocations, Scale(peak.section.shape or shape, shape)
        rows = zip(self._sizes, columns.growth, columns.section, strict=True)
        return [int(size * scale[growth]) if section == peak.number else size for size, growth, section in rows]

    def largest(self, peak: Peak, shape: Shape) -> int:
        """The section's largest tensor with another batch, apart from gathered ones."""
        scale = Scale(peak.section.shape or shape, shape)
        return int(max((size * scale[growth] for growth, size in peak.largest_by_growth.items()), default=0))

    def fits_under_default_cap(self, peak: Peak) -> bool:
        """Whether it is only the job's own setting that makes this section fail."""
        default = limits_of(replace(self.trace, settings=[]))
        return self.limits.capacity < peak.allocated <= default.room and peak.largest < default.largest_buffer

    def overflows(self, peak: Peak) -> bool:
        return peak.allocated > self.limits.room or peak.largest >= self.limits.largest_buffer


@functools.lru_cache(maxsize=16)
def forecast_of(trace: Trace) -> Forecast:
    return Forecast(trace)
