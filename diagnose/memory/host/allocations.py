"""Makes a memray capture, and reads its peak."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from diagnose.records.sizes import KIB, MIB

_PYTHON_ARENAS = (256 * KIB, MIB)


def peak_tracker(capture: str, tells_mappings: bool = True) -> Any:
    """Without native frames, memray merges all of a line's allocators under the name of any one of them."""
    import memray

    return memray.Tracker(capture, native_traces=tells_mappings, file_format=memray.FileFormat.AGGREGATED_ALLOCATIONS)


@contextmanager
def _without_symbol_servers() -> Iterator[None]:
    """Only Python frames are read, so no server need be asked for debug symbols."""
    servers = os.environ.pop("DEBUGINFOD_URLS", None)
    try:
        yield
    finally:
        if servers is not None:
            os.environ["DEBUGINFOD_URLS"] = servers


def all_at_peak(capture: str) -> Iterator[Any]:
    import memray

    with _without_symbol_servers(), memray.FileReader(capture) as reader:
        yield from reader.get_high_watermark_allocation_records(merge_threads=False)


def anonymous_at_peak(capture: str) -> Iterator[Any]:
    """memray counts mapped files and reserved ranges too. Of all mappings, only Python's own arenas are wanted."""
    import memray

    for record in all_at_peak(capture):
        if record.allocator != memray.AllocatorType.MMAP or record.size / record.n_allocations in _PYTHON_ARENAS:
            yield record
