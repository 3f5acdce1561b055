"""A stacked bar for each IPU or rank."""

from collections.abc import Iterator

from diagnose.records.result import DeviceMemory, IpuMemory, IpuProgram, RankMemory, Result
from diagnose.records.sizes import MIB, format_size

from .. import ipu_memory
from ..needs import Need, on_device
from ..versions import DEVICE_PROBES, foremost, versions
from ..words import count
from . import axes
from .axes import Axis
from .shapes import Bar, Bars, Figure, Key, Panel, Rule, category_blocks, category_key, category_parts, stacked

_MARGIN = 1.04
_MOST_RANKS = 8


def _ipu_bars(program: IpuProgram, memory: IpuMemory, x: Axis) -> Bars:
    bars = []
    for ipu, size in enumerate(program.per_ipu_bytes):
        bar = Bar(
            f"IPU {ipu}", f"{size / MIB:,.0f} MiB", category_blocks(f"IPU {ipu}", program.breakdowns[ipu], x.high)
        )
        bar.label += f" · {count(program.layers_per_ipu[ipu], 'layer')}"
        if ipu in program.overflowing:
            bar.remark, bar.tone = "overflows", "bad"
        elif ipu in program.marginal:
            bar.remark, bar.tone = "marginal", "warn"
        bars.append(bar)
    limit = Rule(x.at(memory.limit_bytes), f"limit {format_size(memory.limit_bytes)}")
    return Bars("The memory of each IPU", x, bars, limit, x.at(memory.marginal_from_bytes))


def _ipu_panel(heading: str, program: IpuProgram, memory: IpuMemory, x: Axis) -> Panel:
    fullest = program.per_ipu_bytes.index(max(program.per_ipu_bytes))
    parts = category_parts(program.breakdowns[fullest])
    return Panel(heading, _ipu_bars(program, memory, x), f"On IPU {fullest}, the fullest", parts)


def _ipus(result: Result) -> Iterator[Figure]:
    shown = versions(result, "ipu", DEVICE_PROBES, lambda memory, _: memory.ipu)
    every = [(heading, *program, each) for heading, each in shown for program in ipu_memory.programs(each)]
    if not every:
        return
    when, memory = foremost(result, shown)
    programs = [program for _, _, program, _ in every]
    high = max(memory.limit_bytes, *(max(each.per_ipu_bytes) for each in programs)) * _MARGIN
    x = axes.counts("memory (MiB)", high, MIB)
    parts = stacked(name for each in programs for sizes in each.breakdowns for name, size in sizes.items() if size)
    yield Figure(
        "ipus",
        "placement",
        "Memory on each IPU",
        f"{ipu_memory.headline(memory)}.",
        [_ipu_panel(heading.titled(work), program, own, x) for heading, work, program, own in every],
        [*map(category_key, parts), Key("marginal", "marginal")],
        list(ipu_memory.remarks(memory)),
        side_by_side=False,
        notes_heading=when if len(shown) > 1 else "",
    )


def _rank_parts(ranks: RankMemory, device: DeviceMemory | None) -> dict[str, int]:
    is_same_peak = device is not None and device.peak_allocated_bytes == ranks.per_rank_bytes
    return device.breakdown if device and is_same_peak else {"tensors": ranks.per_rank_bytes}


def _rank_need(ranks: RankMemory, device: DeviceMemory | None) -> Need:
    if device is None:
        return Need("", ranks.per_rank_bytes, None, ranks.basis)
    need = on_device(device)
    return need if device.peak_allocated_bytes == ranks.per_rank_bytes else need._replace(peak=ranks.per_rank_bytes)


def _rank_bars(ranks: RankMemory, device: DeviceMemory | None, x: Axis) -> Bars:
    need = _rank_need(ranks, device)
    names = [f"rank {number}" for number in range(min(ranks.devices, _MOST_RANKS))]
    if ranks.devices > _MOST_RANKS:
        names[-1] = f"ranks {_MOST_RANKS - 1} to {ranks.devices - 1:,}"
    remark, tone = ("overflows", "bad") if need.is_over else ("may not fit", "warn") if need.is_tight else ("", "")
    parts, size = _rank_parts(ranks, device), format_size(ranks.per_rank_bytes)
    bars = [Bar(name, size, category_blocks(name, parts, x.high), remark, tone) for name in names]
    limit = None if need.room is None else Rule(x.at(need.room), f"room {format_size(need.room)}")
    return Bars("The memory of each rank", x, bars, limit)


def _rank_panel(heading: str, ranks: RankMemory, device: DeviceMemory | None, x: Axis) -> Panel:
    return Panel(heading, _rank_bars(ranks, device, x), "On each rank", category_parts(_rank_parts(ranks, device)))


def _ranks(result: Result) -> Iterator[Figure]:
    shown = versions(
        result, "ranks", DEVICE_PROBES, lambda memory, _: (memory.ranks, memory.device) if memory.ranks else None
    )
    if not any(ranks.devices > 1 for _, (ranks, _) in shown):
        return
    when, (first, device) = foremost(result, shown)
    high = max(_rank_need(first, device).room or 0, *(ranks.per_rank_bytes for _, (ranks, _) in shown))
    x = axes.sizes("tensors", high * _MARGIN)
    notes = [("in RAM", f"{format_size(first.offloaded_bytes)} on each machine")] if first.offloaded_bytes else []
    yield Figure(
        "ranks",
        "placement",
        "Memory on each rank",
        "One rank was traced on the worst batch, and stands for all of them.",
        [
            _rank_panel(heading.titled(f"{ranks.sharding} ({ranks.basis})"), ranks, own, x)
            for heading, (ranks, own) in shown
        ],
        list(map(category_key, stacked(name for _, each in shown for name in _rank_parts(*each)))),
        notes,
        side_by_side=False,
        notes_heading=when if len(shown) > 1 else "",
    )


def figures(result: Result) -> Iterator[Figure]:
    yield from _ipus(result)
    yield from _ranks(result)
