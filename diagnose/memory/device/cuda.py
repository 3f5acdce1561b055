"""A model of torch's CUDA caching allocator, for one stream. Sizes follow c10/core/AllocatorConfig.h."""

import math
from bisect import bisect_left, insort
from dataclasses import dataclass

from diagnose.records.sizes import MIB

_ALIGNMENT = 512
_SMALL = MIB
_SMALL_SEGMENT, _LARGE_SEGMENT = 2 * MIB, 20 * MIB
_OWN_SEGMENT = 10 * MIB
_RANGE = 2**50  # Addresses between segments, so that none ever touch.


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


class Pool:
    """Free ranges, searched for the best fit. Neighbours merge."""

    def __init__(self) -> None:
        self.by_size: list[tuple[int, int]] = []
        self._size_at: dict[int, int] = {}
        self._start_before: dict[int, int] = {}

    def add(self, start: int, size: int) -> None:
        if (before := self._start_before.get(start)) is not None:
            start, size = before, size + self.take(before)
        if start + size in self._size_at:
            size += self.take(start + size)
        insort(self.by_size, (size, start))
        self._size_at[start], self._start_before[start + size] = size, start

    def take(self, start: int) -> int:
        size = self._size_at.pop(start)
        del self._start_before[start + size], self.by_size[bisect_left(self.by_size, (size, start))]
        return size

    def best_fit(self, size: int) -> tuple[int, int] | None:
        """The size and start of the smallest range that holds `size`."""
        place = bisect_left(self.by_size, (size, 0))
        return self.by_size[place] if place < len(self.by_size) else None

    def size_at(self, start: int) -> int:
        return self._size_at.get(start, 0)


class CachingAllocator:
    def __init__(self, capacity: float = math.inf, max_split_size: float = math.inf) -> None:
        self.reserved = 0
        self._capacity = capacity
        self._max_split_size = max_split_size
        self._pools = {True: Pool(), False: Pool()}  # By whether they serve small requests.
        self._segments: dict[int, tuple[int, Pool]] = {}
        self._blocks: dict[int, tuple[int, int, Pool]] = {}
        self._next_address = _RANGE**2

    def allocate(self, key: int, size: int) -> bool:
        """False if torch would raise. The block is made all the same, so that the replay can go on."""
        size = round_up(size, _ALIGNMENT)
        small = size <= _SMALL
        pool = self._pools[small]
        found, fits = pool.best_fit(size), True
        if found and self._may_use(found[0], size):
            room, start = found
            pool.take(start)
        else:
            room = _SMALL_SEGMENT if small else _LARGE_SEGMENT if size < _OWN_SEGMENT else round_up(size, 2 * MIB)
            if self.reserved + room > self._capacity:
                self.empty_cache()
                fits = self.reserved + room <= self._capacity
            self._next_address = start = self._next_address - _RANGE  # The driver hands out falling addresses.
            self._segments[start] = room, pool
            self.reserved += room
        spare = room - size
        splits = spare >= _ALIGNMENT if small else (spare > _SMALL and size < self._max_split_size)
        if splits:
            pool.add(start + size, spare)
            room = size
        self._blocks[key] = start, room, pool
        return fits

    def block_size(self, key: int) -> int:
        """What torch counts as allocated. It includes a remainder that is too small to be split off."""
        return self._blocks[key][1]

    def _may_use(self, block: int, size: int) -> bool:
        return block < (self._max_split_size if size < self._max_split_size else size + _LARGE_SEGMENT)

    def free(self, key: int) -> None:
        start, size, pool = self._blocks.pop(key)
        pool.add(start, size)

    def empty_cache(self) -> None:
        for start, (size, pool) in list(self._segments.items()):
            if pool.size_at(start) == size:
                self.reserved -= pool.take(start)
                del self._segments[start]


@dataclass
class _Range:
    """One expandable segment: addresses of which only some pages have memory behind them."""

    page: int
    mapped: Pool
    unmapped: Pool


class ExpandableAllocator:
    """`expandable_segments:True`. Free pages are given back under pressure, so gaps cost at most a page each."""

    def __init__(self, capacity: float = math.inf) -> None:
        self.reserved = 0
        self._capacity = capacity
        self._ranges = {True: _Range(_SMALL_SEGMENT, Pool(), Pool()), False: _Range(_LARGE_SEGMENT, Pool(), Pool())}
        for each in self._ranges.values():
            each.unmapped.add(0, round_up(_RANGE, each.page))
        self._blocks: dict[int, tuple[int, int, _Range]] = {}

    def allocate(self, key: int, size: int) -> bool:
        size = round_up(size, _ALIGNMENT)
        segment, fits = self._ranges[size <= _SMALL], True
        if segment.mapped.best_fit(size) is None:
            if self.reserved + _growth(segment, size)[1] > self._capacity:
                self.empty_cache()
            start, more = _growth(segment, size)
            if rest := segment.unmapped.take(start) - more:
                segment.unmapped.add(start + more, rest)
            segment.mapped.add(start, more)
            self.reserved += more
            fits = self.reserved <= self._capacity
        room, start = segment.mapped.best_fit(size) or (0, 0)
        segment.mapped.take(start)
        if room > size:
            segment.mapped.add(start + size, room - size)
        self._blocks[key] = start, size, segment
        return fits

    def free(self, key: int) -> None:
        start, size, segment = self._blocks.pop(key)
        segment.mapped.add(start, size)

    def empty_cache(self) -> None:
        for segment in self._ranges.values():
            for size, start in list(segment.mapped.by_size):
                first, last = round_up(start, segment.page), (start + size) // segment.page * segment.page
                if first < last:
                    segment.mapped.take(start)
                    segment.unmapped.add(first, last - first)
                    self.reserved -= last - first
                    for edge, rest in ((start, first - start), (last, start + size - last)):
                        if rest:
                            segment.mapped.add(edge, rest)


def _growth(segment: _Range, size: int) -> tuple[int, int]:
    """Where to map pages, and how many bytes: at the lowest gap that holds `size` with the free block before it."""
    free_before = {start + length: length for length, start in segment.mapped.by_size}
    gaps = sorted((start, length) for length, start in segment.unmapped.by_size)
    start = next(start for start, length in gaps if length + free_before.get(start, 0) >= size)
    return start, round_up(size - free_before.get(start, 0), segment.page)
