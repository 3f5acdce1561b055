"""Turns a trace of a few worst batches into the requests of a run whose batches vary."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

from diagnose.memory.device.shape import Shape
from diagnose.memory.device.trace import EMPTY_CACHE, Section, Trace
from diagnose.records.sizes import MIB

_MAX_REQUESTS = 250_000  # Of repeated batches, for each section. It bounds the time.

Request = tuple[int, int, int]  # A key (negative to free it), the allocation that it repeats, and its size.


class Scale(dict[Shape, float]):
    """The factor from the traced batch to another, for each way in which an allocation can grow."""

    def __init__(self, traced: Shape, other: Shape) -> None:
        self._ratios = [new / old if old and new else 1.0 for old, new in zip(traced, other, strict=True)]

    def __missing__(self, growth: Shape) -> float:
        rows, length, target = (ratio**power for ratio, power in zip(self._ratios, growth, strict=True))
        return self.setdefault(growth, rows * length * target)


def _varies(section: Section) -> bool:
    data = section.data
    has_loader = data is not None and data.loader is not None and data.distinct_shapes > 1
    return has_loader and section.kind == "training" and len(section.batch_starts) > 1


def unrolled(trace: Trace) -> Iterator[Request]:
    """Each training section runs on its first batches and its record batches, and only then on its worst."""
    position = 0
    for number, section in enumerate(trace.sections):
        if _varies(section) and section.data and section.shape and section.batch_starts[0] >= position:
            yield from _as_traced(trace, position, section.batch_starts[0])
            shapes = itertools.cycle(section.data.shapes)
            for (start, end), shape in zip(itertools.pairwise(section.batch_starts), shapes, strict=False):
                yield from _as_traced(trace, start, end, number, Scale(section.shape, shape))
            position = section.batch_starts[-1]
            yield from _repeated(trace, number)
    yield from _as_traced(trace, position, len(trace.events))


def _as_traced(trace: Trace, start: int, end: int, section: int = -1, scale: Scale | None = None) -> Iterator[Request]:
    columns = trace.allocations
    for event in trace.events[start:end]:
        number = abs(event)
        size = columns.size[number]
        if size or event == EMPTY_CACHE:
            if scale is not None and event > 0 and columns.section[number] == section:
                size = max(round(size * scale[columns.growth[number]]), 1)
            yield event, number, size


def _repeated(trace: Trace, section_number: int) -> Iterator[Request]:
    """Copies of the last batch's large allocations. What one leaves behind is freed in the next, where the trace
    frees an earlier tensor of that size."""
    section, columns = trace.sections[section_number], trace.allocations
    assert section.data and section.shape
    start, before = section.batch_starts[-1], section.batch_starts[-2]
    events = [
        event
        for event in trace.events[start : start + 2 * (start - before)]
        if event == EMPTY_CACHE or (columns.size[abs(event)] > MIB and columns.section[abs(event)] == section_number)
        if columns.category[abs(event)] not in ("kept", "workspace")
    ]
    if not events:
        return
    count = max(_MAX_REQUESTS // len(events), 2)
    later = [each.shape for each in section.data.records if each.shape != section.shape][-count // 2 :]
    first = section.data.shapes[len(section.batch_starts) - 1 :][: count - len(later)]
    left: dict[int, list[int]] = {}  # Keys by their traced size.
    keys = itertools.count((section_number + 1) * len(columns.size) * (count + 1))
    for shape in (*first, *(each for each in later if each not in first)):
        scale, live = Scale(section.shape, shape), {}
        for event in events:
            number, size = abs(event), columns.size[abs(event)]
            if event == EMPTY_CACHE:
                yield EMPTY_CACHE, 0, 0
            elif event > 0:
                live[number] = next(keys)
                yield live[number], number, max(round(size * scale[columns.growth[number]]), 1)
            elif number in live or left.get(size):
                yield -(live.pop(number, 0) or left[size].pop()), number, 0
        yield from ((-key, 0, 0) for each in left.values() for key in each)
        left = defaultdict(list)
        for number, key in live.items():
            left[columns.size[number]].append(key)
    yield from ((-key, 0, 0) for each in left.values() for key in each)
