"""The bytes in use after each event of a trace, for any change of the allocations' sizes, in a millisecond."""

from collections.abc import Callable

import numpy as np

from diagnose.memory.device.trace import Group, Trace


class Timeline:
    def __init__(self, trace: Trace, blocks: list[int], alignment: int) -> None:
        columns = trace.allocations
        in_block = {module: "*" in module for module in set(columns.module)}
        keys = zip(columns.category, columns.growth, columns.section, map(in_block.get, columns.module), strict=True)
        places: dict[tuple[object, ...], int] = {}
        group_of = np.array([places.setdefault(key, len(places)) for key in keys])
        events = np.array(trace.events, np.int64)
        sizes = -(-np.array(blocks, np.int64) // alignment) * alignment
        self.groups = [Group(*key) for key in places]  # type: ignore[arg-type]
        self.sizes: list[int] = sizes.tolist()
        self.largest = [0] * len(places)  # For each group.
        for group, size in zip(group_of.tolist(), columns.size, strict=True):
            self.largest[group] = max(self.largest[group], size)
        self._groups = group_of[abs(events)]
        self._changes = np.sign(events) * sizes[abs(events)]
        sections = np.where(self._changes > 0, np.array(columns.section)[abs(events)], -1)
        found = {number: np.flatnonzero(sections == number) for number in range(len(trace.sections))}
        self.allocating = {number: positions for number, positions in found.items() if len(positions)}

    def highest(self, section: int, factor: Callable[[Group], float] = lambda _: 1) -> tuple[int, int]:
        """The most bytes in use right after an allocation of this section, and that event's position."""
        factors, positions = np.array(list(map(factor, self.groups)), float), self.allocating[section]
        in_use = np.cumsum(self._changes * factors[self._groups])[positions]
        return round(in_use.max()), int(positions[in_use.argmax()])
