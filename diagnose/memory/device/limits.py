"""How much memory the target's allocator allows, under the job's own settings."""

import math
import re
from dataclasses import dataclass

from diagnose.memory.device.cuda import CachingAllocator, ExpandableAllocator
from diagnose.memory.device.mps import PlacementHeaps, Watermarks, heap_allocator
from diagnose.memory.device.trace import Setting, Trace
from diagnose.records.sizes import MIB

HIGH, LOW = "PYTORCH_MPS_HIGH_WATERMARK_RATIO", "PYTORCH_MPS_LOW_WATERMARK_RATIO"
ALLOC_CONF = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
FRACTION = "set_per_process_memory_fraction"
DEFAULT_RATIOS = {HIGH: 1.7, LOW: 1.4}
MAX_RATIO = 2.0
# Real runs held up to this share more than was simulated, in nine of ten published ones (docs/measurements.md).
MARGIN = 0.1
_BUFFER_SHARE = 0.75  # Metal's maxBufferLength, as a share of the working set.

Allocator = CachingAllocator | ExpandableAllocator | PlacementHeaps


def in_force(trace: Trace, *names: str) -> Setting | None:
    return next((each for each in reversed(trace.settings) if each.name in names and not each.late), None)


def ratio(trace: Trace, name: str) -> float:
    """Torch reads the number at the start of the value, and 0 if there is none."""
    setting = in_force(trace, name)
    if setting is None:
        return DEFAULT_RATIOS[name]
    number = re.match(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", setting.value)
    return float(number[0]) if number else 0.0


def invalid_watermark(trace: Trace) -> str | None:
    high, low = ratio(trace, HIGH), ratio(trace, LOW)
    if not 0 <= high <= MAX_RATIO:
        return HIGH
    return None if 0 <= low <= (high or MAX_RATIO) else LOW


@dataclass(frozen=True)
class Limits:
    capacity: float  # What the allocator may hold. Beyond it, torch raises.
    comfort: float  # Beyond this, a Mac swaps.
    largest_buffer: float = math.inf
    collects_from: float = math.inf
    expandable: bool = False
    max_split_size: float = math.inf

    @property
    def room(self) -> float:
        return min(self.capacity, self.comfort)

    @property
    def safe_room(self) -> float:
        """A job that needs more is within our error of the limit, and may not fit."""
        return self.room * (1 - MARGIN)


def limits_of(trace: Trace) -> Limits:
    target, fraction = trace.target, in_force(trace, FRACTION)
    memory = target.memory or math.inf
    if target.kind == "cpu":
        return Limits(memory, memory)
    if target.kind == "cuda":
        capacity = min(memory - target.context, memory * float(fraction.value) if fraction else math.inf)
        options = setting.value if (setting := in_force(trace, *ALLOC_CONF)) else ""
        split = re.search(r"max_split_size_mb\s*:\s*(\d+)", options)
        expandable = re.search(r"expandable_segments\s*:\s*True", options) is not None
        return Limits(
            capacity, capacity, expandable=expandable, max_split_size=int(split[1]) * MIB if split else math.inf
        )
    working_set = target.working_set or math.inf
    high, low = (DEFAULT_RATIOS[name] if invalid_watermark(trace) else ratio(trace, name) for name in (HIGH, LOW))
    high = float(fraction.value) if fraction else high
    return Limits(
        (high or math.inf) * working_set, memory, _BUFFER_SHARE * working_set, (low or math.inf) * working_set
    )


def allocator_for(trace: Trace, limits: Limits, outside: int = 0) -> Allocator | None:
    """`outside` is memory that counts towards the limits, but that the allocator does not manage."""
    if trace.target.kind == "mps":
        marks = Watermarks(limits.collects_from - outside, limits.capacity - outside)
        return heap_allocator(trace.target.torch_version, marks)
    if trace.target.kind == "cuda" and limits.expandable:
        return ExpandableAllocator(limits.capacity)
    return CachingAllocator(limits.capacity, limits.max_split_size) if trace.target.kind == "cuda" else None
