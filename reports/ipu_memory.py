"""Puts the memory of each IPU into words and bars."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from diagnose.memory.device.shape import Shape
from diagnose.records.result import IpuMemory, IpuProgram
from diagnose.records.sizes import MIB, format_size

_CELLS = 24  # Up to the limit.
_BEYOND = 6
_SHOWN_PARTS = 3


class Bar(NamedTuple):
    label: str
    bar: str
    verdict: str
    remark: str


def programs(memory: IpuMemory) -> Iterator[tuple[str, IpuProgram]]:
    """Each with its heading."""
    for name, program in (("training", memory.train), ("inference", memory.inference)):
        if program:
            replicas = f", in each of {program.replicas} replicas" * (program.replicas > 1)
            yield f"{'generation' if program.generates else name} with {Shape(*program.shape)}{replicas}", program


def headline(memory: IpuMemory) -> str:
    return f"{memory.model}, {memory.parameters:,} parameters, on IPUs of {format_size(memory.limit_bytes)} (estimated)"


def _bar(size: int, memory: IpuMemory) -> str:
    """The marginal band ends at the limit, which is the `|`."""
    filled = max(round(size * _CELLS / memory.limit_bytes), 1)
    band = round(memory.marginal_from_bytes * _CELLS / memory.limit_bytes)
    track = "#" * min(filled, band) + " " * (band - filled) + "=" * (min(filled, _CELLS) - band)
    beyond = min(max(filled - _CELLS, size > memory.limit_bytes), _BEYOND)
    return f"{track:.<{_CELLS}}|{'>' * beyond:<{_BEYOND}}"


def bars(program: IpuProgram, memory: IpuMemory) -> Iterator[Bar]:
    for ipu, (size, layers) in enumerate(zip(program.per_ipu_bytes, program.layers_per_ipu, strict=True)):
        verdict = "overflows" if ipu in program.overflowing else "marginal" if ipu in program.marginal else ""
        parts = sorted(program.breakdowns[ipu].items(), key=lambda part: (part[0] == "overhead", -part[1]))
        remark = ", ".join(f"{name} {part / MIB:.0f}" for name, part in parts[:_SHOWN_PARTS] if part >= MIB)
        yield Bar(f"IPU {ipu:<2} {layers:>2} layers {size / MIB:>6,.0f} MiB ", _bar(size, memory), verdict, remark)


def remarks(memory: IpuMemory, band_key: str = "") -> Iterator[tuple[str, str]]:
    """`band_key` says how the marginal band is drawn, where no legend does."""
    band = f"{format_size(memory.marginal_from_bytes)} up to the limit{band_key}"
    yield "evidence", f"thin: the accounting was tuned on 38 public outcomes. From {band}, a compile may still fail"
    if memory.placement == "generic":
        yield "placement", "generic: embeddings on IPU 0, the blocks in order, and the head last unless it is tied"
    if memory.assumptions:
        yield "assumes", "; ".join(memory.assumptions)
    if memory.proposed_config is not None:
        yield "new config", json.dumps(memory.proposed_config)
