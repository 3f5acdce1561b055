"""Puts the RAM figures into words."""

from collections.abc import Iterator

from diagnose.records.result import HostMemory
from diagnose.records.sizes import format_size

from .device_memory import BAR_WIDTH
from .words import line_suffix

_TIGHT = 0.5  # Of the limit.


def is_worth_showing(memory: HostMemory) -> bool:
    """For small data with room to spare, the probe's own line says it all."""
    return bool(memory.sources) or memory.peak_range_bytes[1] > memory.limit_bytes * _TIGHT


def whose_limit(memory: HostMemory) -> str:
    """For a job with a target, whose RAM a reader would take it to be."""
    if memory.limit_source is None:
        return "The limit is that of `--ram`, or else of the checking machine."
    return "If you train on another machine, give its RAM with `--ram`." * (memory.limit_source == "this machine")


def rows(memory: HostMemory) -> Iterator[tuple[str, str, str, str]]:
    """Name, size, bar and remark."""
    for part in memory.parts:
        bar = "#" * min(max(round(part.bytes / memory.peak_bytes * BAR_WIDTH), 1), BAR_WIDTH)
        yield (
            part.what,
            format_size(part.bytes),
            bar,
            part.file + line_suffix(part.line, part.cell) if part.file else "",
        )


def remarks(memory: HostMemory) -> Iterator[tuple[str, str]]:
    low, high = map(format_size, memory.peak_range_bytes)
    if low != high:
        yield "range", f"{low} to {high}"
    if memory.sources:
        size = format_size(memory.data_bytes) if memory.data_bytes else "unknown size"
        sizes = ", ".join(format_size(sample.data_bytes) for sample in memory.samples)
        more = f" and {len(memory.sources) - 3} more" if len(memory.sources) > 3 else ""
        yield "measured on", f"{sizes} of {', '.join(memory.sources[:3])}{more} ({size})"
    if memory.not_counted:
        yield "not counted", "; ".join(memory.not_counted)
