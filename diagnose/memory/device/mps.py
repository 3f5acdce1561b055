"""Models of torch's MPS allocator (aten/src/ATen/mps/MPSAllocator.mm).

Metal does not document where it places a buffer in a heap, so best fit is assumed. Every buffer counts as idle once
it is freed, although a real one may still be in use by the GPU.
"""

import math
from bisect import bisect_left, insort
from dataclasses import dataclass

from diagnose.memory.device.cuda import Pool, round_up
from diagnose.records.sizes import GIB, MIB

_ALIGNMENT = 256
_PAGE = 16 * 1024
_SMALL = MIB
_MAX_WASTE = 32 * MIB
_RANGE = 2**50  # Addresses between heaps, so that none ever touch.
_PLACEMENT_HEAPS_SINCE = (2, 14)

CLEARS_GRAPHS_SINCE = (2, 13)  # From then on, `empty_cache` also drops compiled graphs.
HEAPS_OVER_TENSORS = 1.8  # The most that a published run on torch 2.15 held, even with its cache emptied each step.


@dataclass(frozen=True)
class Watermarks:
    """In bytes. Above `low` the allocator collects garbage, and above `high` it refuses."""

    low: float = math.inf
    high: float = math.inf


def _heap_size(size: int, under_pressure: bool) -> int:
    if size < 10 * MIB:
        return 8 * MIB if size <= _SMALL else 32 * MIB
    return GIB if size < 512 * MIB and not under_pressure else round_up(size, 2 * MIB)


class PlacementHeaps:
    """Torch 2.14 and later: freed ranges split and merge, and only wholly free heaps are given back."""

    def __init__(self, marks: Watermarks) -> None:
        self.reserved = 0
        self._marks = marks
        self._pools = {True: Pool(), False: Pool()}  # By whether they serve small requests.
        self._heaps: dict[int, tuple[int, Pool]] = {}
        self._blocks: dict[int, tuple[int, int]] = {}
        self._next_address = 0

    def _rounded(self, size: int) -> int:
        size = round_up(size, _ALIGNMENT)
        coarse = round_up(size, max(_PAGE, 2 ** (size.bit_length() - 1) // 32))
        changes_class = any(size < edge <= coarse for edge in (10 * MIB, 512 * MIB))
        return size if size <= _SMALL or changes_class else coarse

    def allocate(self, key: int, size: int) -> bool:
        """False if torch would raise. The buffer is made all the same, so that the replay can go on."""
        size = self._rounded(size)
        if self.reserved + size > self._marks.high:
            self.empty_cache()
        fits = self.reserved + size <= self._marks.high
        self._blocks[key] = self._obtain(size)
        return fits

    def _under_pressure(self, size: int) -> bool:
        return size > _SMALL and self.reserved >= self._marks.low

    def _obtain(self, size: int) -> tuple[int, int]:
        if self._under_pressure(size) and self._pools[False].best_fit(size) is None:
            self._release_heaps()
        return self._place(size)

    def _place(self, size: int) -> tuple[int, int]:
        pool = self._pools[size <= _SMALL]
        if found := pool.best_fit(size):
            room, start = found
            pool.take(start)
        else:
            room, start = _heap_size(size, self._under_pressure(size)), self._next_address
            self._next_address += _RANGE
            self._heaps[start] = room, pool
            self.reserved += room
        if room > size:
            pool.add(start + size, room - size)
        return start, size

    def _destroy(self, start: int, size: int) -> None:
        self._pools[size <= _SMALL].add(start, size)

    def free(self, key: int) -> None:
        self._destroy(*self._blocks.pop(key))

    def _release_heaps(self, keep: tuple[int, ...] = ()) -> None:
        for start, (size, pool) in list(self._heaps.items()):
            if pool.size_at(start) == size and size not in keep:
                self.reserved -= pool.take(start)
                del self._heaps[start]

    def empty_cache(self) -> None:
        self._release_heaps()


class CachedBuffers(PlacementHeaps):
    """Up to torch 2.13: a freed buffer is kept whole, and holds its place in its heap."""

    def __init__(self, marks: Watermarks) -> None:
        super().__init__(marks)
        self._cached: dict[bool, list[tuple[int, int, int]]] = {True: [], False: []}  # Size, start, time freed.
        self._large_requests = 0

    def _rounded(self, size: int) -> int:
        return round_up(size, _ALIGNMENT)

    def _obtain(self, size: int) -> tuple[int, int]:
        small = size <= _SMALL
        cached = self._cached[small]
        self._large_requests += not small
        place = bisect_left(cached, (size, 0, 0))
        if place < len(cached):
            room, start, _ = cached[place]
            if room - size <= _MAX_WASTE:
                del cached[place]
                return start, room
            if self._pools[small].best_fit(size) is None:
                del cached[place]
                self._destroy(start, room)
        elif self._under_pressure(size) and sum(each[0] for each in cached) > size:
            self._collect_garbage()
        return self._place(size)

    def _collect_garbage(self) -> None:
        cached, wanted = self._cached[False], self.reserved - self._marks.low
        average = sum(freed for _, _, freed in cached) / len(cached)
        for buffer in [each for each in cached if each[2] <= average]:
            if wanted <= 0:
                break
            cached.remove(buffer)
            self._destroy(buffer[1], buffer[0])
            wanted -= buffer[0]
        self._release_heaps(keep=(8 * MIB, 32 * MIB, GIB))  # Only heaps that were made for one buffer go here.

    def free(self, key: int) -> None:
        start, size = self._blocks.pop(key)
        insort(self._cached[size <= _SMALL], (size, start, self._large_requests))

    def empty_cache(self) -> None:
        for cached in self._cached.values():
            for size, start, _ in cached:
                self._destroy(start, size)
            cached.clear()
        self._release_heaps()


def heap_allocator(torch_version: tuple[int, int], marks: Watermarks) -> PlacementHeaps:
    return (PlacementHeaps if torch_version >= _PLACEMENT_HEAPS_SINCE else CachedBuffers)(marks)
