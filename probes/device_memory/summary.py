"""The figures that a report shows for any traced job, healthy or not."""

import itertools
import math
from typing import get_args

from diagnose.memory.device.forecast import Forecast, forecast_of
from diagnose.memory.device.mps import HEAPS_OVER_TENSORS
from diagnose.memory.device.trace import Section, SectionKind, Trace
from diagnose.probe import Case
from diagnose.records.result import Batches, DeviceMemory, Lengths, PhaseMemory
from diagnose.records.sizes import format_size

from .loads import Load, loads
from .modules import by_part


def _lengths(counts: dict[int, int]) -> Lengths | None:
    lengths = sorted(counts)
    totals = list(itertools.accumulate(map(counts.__getitem__, lengths)))

    def quantile(share: float) -> int:
        return next(length for length, total in zip(lengths, totals, strict=True) if total >= share * totals[-1])

    return Lengths(quantile(0.5), quantile(0.95), lengths[-1]) if counts else None


def _batches(section: Section) -> Batches | None:
    data = section.data
    if data is None:
        return None
    rows, length, target = data.worst.shape
    lengths, targets = _lengths(data.lengths), _lengths(data.target_lengths)
    if data.distinct_shapes > 1:  # A sample of rows may lack the longest.
        for each, longest in ((lengths, length), (targets, target)):
            if each and sum(data.lengths.values()) < data.rows_seen:
                each.longest = max(each.longest, longest)
    return Batches(
        worst_shape=[rows, length, target][: 3 if target else 2 if length else 1],
        worst_row=data.worst.row if data.distinct_shapes > 1 else None,
        distinct_shapes=data.distinct_shapes,
        batches_seen=data.batches_seen,
        rows=data.rows,
        rows_seen=data.rows_seen,
        lengths=lengths,
        target_lengths=targets,
    )


def _phase(load: Load) -> PhaseMemory:
    section = load.section
    is_extrapolated = section.generation or load.peak.categories["kept"] or load.peak.categories["predictions"]
    by_formula = (ranks := load.forecast.trace.ranks) is not None and not ranks.sharding.is_traced
    can_vary = section.shape and section.shape.rows and load.room < math.inf and not load.forecast.trace.unmodelled
    return PhaseMemory(
        section.kind,
        load.peak.allocated,
        "extrapolated" if is_extrapolated or by_formula else "traced",
        _batches(section),
        load.most_rows() if can_vary else None,
    )


def _heap_range(forecast: Forecast, allocated: int) -> list[int]:
    usual = min(HEAPS_OVER_TENSORS * allocated, forecast.limits.capacity)
    return [allocated, int(max(forecast.reserved, usual))]


def _cache_given_back(forecast: Forecast) -> list[str]:
    cache = forecast.reserved - forecast.held
    if cache <= 0:
        return []
    return [f"{format_size(cache)} of cache counts as spare, since torch gives it back when memory runs short"]


def summarise(case: Case) -> DeviceMemory | None:
    if case.trace is None or (peak := (forecast := forecast_of(case.trace)).highest) is None:
        return None
    ran_a_model = case.trace.evidence.finished or any(section.batch_starts for section in case.trace.sections)
    if not (ran_a_model and all(section.complete for section in case.trace.sections)) and not forecast.overflows(peak):
        return None  # The figures of half a step would look like good news.
    target, limits = case.trace.target, forecast.limits
    by_size = sorted(loads(case), key=lambda load: load.peak.allocated)
    highest = {load.section.kind: load for load in by_size}
    limit = (limits.capacity if limits.capacity < math.inf else limits.comfort) + target.context
    return DeviceMemory(
        kind=target.kind,
        name=target.name,
        basis="traced" if target.kind == "cpu" else "simulated",
        limit_bytes=int(limit) if limit < math.inf else None,
        peak_allocated_bytes=peak.allocated,
        peak_reserved_bytes=forecast.reserved,
        breakdown={name: size for name, size in peak.categories.most_common() if size},
        activations_by_module=by_part(peak.modules),
        context_bytes=target.context,
        headroom_bytes=int(limits.room - forecast.held) if limits.room < math.inf else None,
        reserved_range_bytes=_heap_range(forecast, peak.allocated) if target.kind == "mps" else None,
        phases=[_phase(highest[kind]) for kind in get_args(SectionKind) if kind in highest],
        assumptions=[*case.trace.assumptions, *_cache_given_back(forecast)],
        not_modelled=[*case.trace.unmodelled, *case.trace.untraced],
        margin_bytes=int(limits.room - limits.safe_room) if limits.room < math.inf else 0,
        room_bytes=int(limits.room) if limits.room < math.inf else None,
    )


def simulated_failure(trace: Trace) -> str | None:
    forecast = forecast_of(trace)
    peak = next((peak for peak in forecast.peaks if peak.refused), None)
    if peak is None or peak.refused is None:
        return None
    return (
        f"Out of memory in {peak.section.kind}: {trace.target.kind.upper()} holds {format_size(peak.refused.held)} "
        f"of the {format_size(forecast.limits.capacity)} allowed, and is asked for "
        f"{format_size(peak.refused.requested)} more."
    )
