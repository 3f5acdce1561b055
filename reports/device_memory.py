"""Puts a device's memory figures into words."""

from collections.abc import Iterator

from diagnose.memory.device.shape import Shape
from diagnose.records.result import Batches, DeviceMemory, Lengths, PhaseMemory, RankMemory
from diagnose.records.sizes import format_size

from .needs import on_device
from .words import category_name

BAR_WIDTH = 20

_SHOWN_SHARE = 0.005
_SHOWN_MODULES = 3


def breakdown_rows(memory: DeviceMemory) -> Iterator[tuple[str, str, str, str]]:
    """Name, size, bar and remark."""
    for name, size in memory.breakdown.items():
        share = size / memory.peak_allocated_bytes
        modules = list(memory.activations_by_module.items())[:_SHOWN_MODULES] if name == "activations" else []
        remark = ", ".join(f"{module} {format_size(part)}" for module, part in modules if part > size / 20)
        if share >= _SHOWN_SHARE:
            yield category_name(name), format_size(size), "#" * max(round(share * BAR_WIDTH), 1), remark


def remarks(memory: DeviceMemory) -> Iterator[tuple[str, str]]:
    limit = format_size(memory.limit_bytes) if memory.limit_bytes else None
    if memory.reserved_range_bytes:
        low, high = map(format_size, memory.reserved_range_bytes)
        yield "heaps", f"{low} to {high} (simulated)" + f"; torch refuses beyond {limit}" * bool(limit)
    elif memory.basis == "simulated":
        context = format_size(memory.context_bytes)
        driver = f"the driver takes {context} " + (f"of the device's {limit}" if limit else "more")
        yield "reserved", f"{format_size(memory.peak_reserved_bytes)} (simulated); {driver}"
    if on_device(memory).is_tight:
        yield "our error", f"a real run may hold up to {format_size(memory.margin_bytes)} more"
    for phase in memory.phases:
        yield phase.phase, _phase(phase)
        if phase.batches and phase.phase == "training":
            yield "", _batches(phase.batches)
    if memory.assumptions:
        yield "assumes", "; ".join(memory.assumptions)
    if memory.not_modelled:
        yield "not modelled", "; ".join(memory.not_modelled)


def suggested(ranks: RankMemory | None) -> Iterator[tuple[str, str]]:
    if ranks and (least := ranks.suggestion):
        need = f"{format_size(least.per_rank_bytes)} on each with batches of {least.batch_size:,} (extrapolated)"
        yield "would fit", f"on {least.devices} of these GPUs under {least.sharding}: {need}"


def _phase(phase: PhaseMemory) -> str:
    text = f"{format_size(phase.peak_allocated_bytes)} of tensors ({phase.basis})"
    if phase.batches:
        text += f" with {Shape(*phase.batches.worst_shape)}"
    if phase.largest_batch is not None:
        few = {0: "not even one row fits", 1: "only batches of 1 fit"}
        largest = few.get(phase.largest_batch, f"batches up to {phase.largest_batch:,} fit")
        text += f"; {largest} (extrapolated)"
    return text


def _spread(name: str, lengths: Lengths) -> str:
    if lengths.median == lengths.longest:
        return f"{name} mostly of {lengths.longest:,} tokens"
    return f"{name} of {lengths.median:,} tokens (median), {lengths.p95:,} (95%), {lengths.longest:,} (longest)"


def _batches(batches: Batches) -> str:
    parts = [
        _spread(name, each) for name, each in (("rows", batches.lengths), ("targets", batches.target_lengths)) if each
    ]
    if batches.worst_row is not None:
        parts.append(f"the worst batch holds the row at index {batches.worst_row:,}")
    shapes = batches.distinct_shapes
    parts.append("one batch shape" if shapes == 1 else f"{shapes:,} shapes in {batches.batches_seen:,} batches")
    if batches.rows_seen == batches.rows:
        return "; ".join([*parts, f"all {batches.rows:,} rows seen"])
    return "; ".join([*parts, f"{batches.rows_seen:,} of {f'{batches.rows:,}' if batches.rows else 'the'} rows seen"])
