"""What a job tells its recorder whenever it passes from one phase to the next."""

import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple


class Phase(IntEnum):
    SETUP = 0
    DATA = 1
    FORWARD = 2
    BACKWARD = 3
    OPTIMIZER = 4
    EVALUATION = 5
    SAVING = 6
    OTHER = 7


PHASE_NAMES = [phase.name.lower() for phase in Phase]  # As a recording spells them.


class Accelerator(IntEnum):
    NONE = 0
    CUDA = 1
    MPS = 2


class Mark(NamedTuple):
    """Whole numbers only, which are cheap to send. Sizes are in bytes, and 0 when they are unknown."""

    clock_ns: int
    steps: int  # Finished so far.
    ended: int  # What the stretch since the last mark turned out to be.
    begins: int  # What the next one is expected to be.
    host: int = 0  # Without workers.
    accelerator: int = Accelerator.NONE
    device_limit: int = 0
    allocated: int = 0
    reserved: int = 0
    allocated_peak: int = 0  # Since the last mark.
    reserved_peak: int = 0


WIRE = struct.Struct(f"{len(Mark._fields)}q")


def unpack(data: bytes) -> Iterator[Mark]:
    return map(Mark._make, WIRE.iter_unpack(data))
