"""Asks this process's allocators for what psutil cannot tell, and settles them before a reading."""

import gc
import sys

from diagnose.system import SYSTEM

_PYTHON_BLOCK = 64  # A typical small object. Python counts its blocks, and not their bytes.


def in_use() -> int | None:
    """The bytes that malloc and Python have handed out, if malloc tells."""
    allocated = SYSTEM.malloc_bytes()
    return None if allocated is None else allocated + sys.getallocatedblocks() * _PYTHON_BLOCK


def put_arrow_on_malloc() -> None:
    """Its own pool takes and keeps memory in steps of several megabytes, out of memray's sight."""
    if arrow := sys.modules.get("pyarrow"):
        arrow.set_memory_pool(arrow.system_memory_pool())


def treat_as_full_size() -> None:
    """A sample's buffers are small enough for glibc's heap, which keeps them after they are freed. On all of the data
    they would be mapped and given back, so a line through samples on the heap would be too steep."""
    SYSTEM.map_large_blocks()


def give_back() -> None:
    """What allocators keep for later differs from run to run by more than a small sample weighs."""
    gc.collect()
    SYSTEM.trim_malloc()
