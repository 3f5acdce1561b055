"""Replays a trace: where each section peaks, what the allocator holds, and whether a request is refused."""

import functools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from diagnose.memory.device.cuda import CachingAllocator, round_up
from diagnose.memory.device.limits import Limits, allocator_for, limits_of
from diagnose.memory.device.shape import Shape
from diagnose.memory.device.trace import EMPTY_CACHE, Category, Group, Section, Trace
from diagnose.memory.device.unrolling import Scale, unrolled

Factor = Callable[[Group], float]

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
    allocated: int
    largest: int  # Its largest single tensor.
    categories: Counter[Category] = field(default_factory=Counter)
    modules: Counter[str] = field(default_factory=Counter)  # The activations alone.
    refused: Refusal | None = None
    is_tight: bool = False  # The allocator's blocks need more than the safe room.
    position: int = 0  # Among the events.


class Forecast:
    def __init__(self, trace: Trace) -> None:
        from diagnose.memory.device.timeline import Timeline  # It imports numpy, which the static pass has no use for.

        self.trace = trace
        self.limits: Limits = limits_of(trace)
        blocks = list(trace.allocations.size)  # The first replay widens each to the block that it gets.
        reserved, refused = self._replay(self.limits, blocks)
        self._timeline = Timeline(trace, blocks, _ALIGNMENT[trace.target.kind])
        self.sizes = self._timeline.sizes  # As the allocator rounds them.
        self.peaks = [self._peak(number) for number in self._timeline.allocating]
        self.highest = max(self.peaks, key=lambda peak: peak.allocated, default=None)
        self.reserved = max(reserved, self.highest.allocated if self.highest else 0)
        self.held, tight = self._without_cache() if not refused else (self.reserved, refused)
        for peak in self.peaks:
            peak.refused, peak.is_tight = refused.get(peak.number), peak.number in tight

    def _peak(self, number: int) -> Peak:
        trace, columns, sizes = self.trace, self.trace.allocations, self._timeline.sizes
        allocated, position = self._timeline.highest(number)
        largest = self._largest(number, lambda group: group.category != "kept")  # That stands for many tensors.
        peak = Peak(number, trace.sections[number], allocated, largest, position=position)
        events = set(trace.events[: position + 1])
        for each in (event for event in events if event > 0 and -event not in events):
            size = round_up(columns.size[each], _ALIGNMENT[trace.target.kind])
            peak.categories[columns.category[each]] += size
            if sizes[each] > size:  # The rest of its block.
                peak.categories["workspace"] += sizes[each] - size
            if columns.category[each] == "activations":
                peak.modules[columns.module[each]] += size
        return peak

    def _largest(self, section: int, factor: Factor) -> int:
        groups = zip(self._timeline.groups, self._timeline.largest, strict=True)
        return int(max(size * factor(group) for group, size in groups if group.section == section))

    def _without_cache(self) -> tuple[int, dict[int, Refusal]]:
        """An allocator gives cache back when the device fills. So a job that gets by on the safe room needs no more."""
        safe = self.limits.safe_room
        if self.reserved <= safe or self.trace.target.kind == "cpu":
            return self.reserved, {}
        held, refused = self._replay(replace(self.limits, capacity=safe))
        return self.reserved if refused else held, refused

    def _replay(self, limits: Limits, blocks: list[int] | None = None) -> tuple[int, dict[int, Refusal]]:
        """The most that the allocator holds, and each section's first refusal.

        A run that fails is followed to its end, to tell what it would need.
        """
        trace, unmanaged = self.trace, set(self.trace.outside_allocator)
        outside = sum(round_up(trace.allocations.size[number], _ALIGNMENT[trace.target.kind]) for number in unmanaged)
        allocator = allocator_for(trace, limits, outside)
        if allocator is None:
            return 0, {}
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
                if blocks and isinstance(allocator, CachingAllocator) and key == number and size == blocks[number]:
                    blocks[number] = allocator.block_size(key)
        return most + outside, refused

    def estimate(self, peak: Peak, shape: Shape, factors: Sequence[Factor] = ()) -> int:
        """The section's peak with another batch, and with the allocations' sizes changed by the factors."""
        return self._timeline.highest(peak.number, _combined(peak, shape, factors))[0]

    def largest(self, peak: Peak, shape: Shape, factors: Sequence[Factor] = ()) -> int:
        """Likewise, the section's largest tensor."""
        return self._largest(peak.number, _combined(peak, shape, factors))

    def overflows(self, peak: Peak) -> bool:
        """Whether the tensors alone may not fit."""
        return peak.allocated > self.limits.safe_room or peak.largest >= self.limits.largest_buffer

    def fits_under_default_cap(self, peak: Peak) -> bool:
        """Whether it is only the job's own setting that makes this section fail."""
        default = limits_of(replace(self.trace, settings=[]))
        return self.limits.capacity < peak.allocated <= default.safe_room and peak.largest < default.largest_buffer


def _combined(peak: Peak, shape: Shape, factors: Sequence[Factor]) -> Factor:
    scale = Scale(peak.section.shape or shape, shape)

    def factor(group: Group) -> float:
        return math.prod(
            (each(group) for each in factors), start=scale[group.growth] if group.section == peak.number else 1
        )

    return factor


@functools.lru_cache(maxsize=16)
def forecast_of(trace: Trace) -> Forecast:
    return Forecast(trace)
