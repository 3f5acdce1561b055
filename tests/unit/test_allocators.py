"""The allocator models, on requests whose outcome follows from torch's documented policy."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from diagnose.memory.device.cuda import CachingAllocator, ExpandableAllocator
from diagnose.memory.device.mps import CachedBuffers, PlacementHeaps, Watermarks, heap_allocator
from diagnose.records.sizes import GIB, KIB, MIB

ALLOCATORS = [CachingAllocator, ExpandableAllocator, lambda: PlacementHeaps(Watermarks(low=GIB))]
ALLOCATORS.append(lambda: CachedBuffers(Watermarks(low=GIB)))


@pytest.mark.parametrize(("size", "segment"), [(1, 2), (MIB, 2), (MIB + 1, 20), (10 * MIB, 10), (31 * MIB, 32)])
def test_cuda_segments_come_in_three_sizes(size, segment):
    allocator = CachingAllocator()
    allocator.allocate(1, size)

    assert allocator.reserved == segment * MIB


def test_cuda_splits_a_freed_block_and_merges_it_again():
    allocator = CachingAllocator()
    allocator.allocate(1, 100 * MIB)
    allocator.free(1)
    for key in (2, 3):
        allocator.allocate(key, 40 * MIB)
    allocator.free(2)
    allocator.free(3)
    allocator.allocate(4, 100 * MIB)

    assert allocator.reserved == 100 * MIB


def test_cuda_gives_free_segments_back_before_it_refuses():
    allocator = CachingAllocator(capacity=120 * MIB)
    allocator.allocate(1, 100 * MIB)
    allocator.free(1)

    assert allocator.allocate(2, 110 * MIB)
    assert not allocator.allocate(3, 20 * MIB)


@pytest.mark.parametrize(
    ("allocator", "fits"),
    [
        (CachingAllocator(300 * MIB), False),
        (CachingAllocator(300 * MIB, 64 * MIB), True),
        (ExpandableAllocator(300 * MIB), True),
    ],
    ids=["default", "max_split_size", "expandable"],
)
def test_one_small_tensor_pins_a_whole_segment_only_by_default(allocator, fits):
    allocator.allocate(1, 200 * MIB)
    allocator.free(1)
    allocator.allocate(2, 12 * MIB)

    assert allocator.allocate(3, 220 * MIB) is fits


@pytest.mark.parametrize(("size", "heap"), [(KIB, 8), (5 * MIB, 32), (100 * MIB, 1024), (601 * MIB, 602)])
def test_mps_heaps_come_in_four_sizes(size, heap):
    allocator = CachedBuffers(Watermarks())
    allocator.allocate(1, size)

    assert allocator.reserved == heap * MIB


def test_under_pressure_an_mps_heap_is_no_larger_than_its_buffer():
    allocator = CachedBuffers(Watermarks(low=GIB))
    allocator.allocate(1, GIB)
    allocator.allocate(2, 100 * MIB)

    assert allocator.reserved == GIB + 100 * MIB


@pytest.mark.parametrize(("version", "heaps"), [((2, 12), 2), ((2, 13), 2), ((2, 14), 1)])
def test_freed_mps_buffers_merge_only_from_torch_2_14(version, heaps):
    allocator = heap_allocator(version, Watermarks())
    for key in range(1, 5):
        allocator.allocate(key, 256 * MIB)
    for key in range(1, 5):
        allocator.free(key)
    allocator.allocate(5, 400 * MIB)

    assert allocator.reserved == heaps * GIB


def test_the_mps_cap_is_tested_on_the_request_so_a_heap_can_overshoot_it():
    allocator = CachedBuffers(Watermarks(high=500 * MIB))

    assert allocator.allocate(1, 100 * MIB)
    assert not allocator.allocate(2, 256)


@pytest.mark.parametrize("make", ALLOCATORS)
@given(st.lists(st.tuples(st.integers(1, 700 * MIB) | st.integers(1, 2 * MIB), st.integers(0, 9)), max_size=40))
def test_an_allocator_holds_all_that_is_live_and_gives_everything_back(make, steps):
    allocator, live = make(), {}
    for key, (size, place) in enumerate(steps, 1):
        allocator.allocate(key, size)
        live[key] = size
        if place < len(live):
            allocator.free(freed := list(live)[place])
            del live[freed]
        if place == 0:
            allocator.empty_cache()
        assert allocator.reserved >= sum(live.values())
    for key in live:
        allocator.free(key)
    allocator.empty_cache()

    assert allocator.reserved == 0
