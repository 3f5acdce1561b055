"""The `memory.host` part of a result."""

from collections.abc import Iterator

from diagnose.memory.host.forecast import DATA, Forecast
from diagnose.memory.host.model import GAPS, WEIGHTS
from diagnose.memory.host.record import SampledRun
from diagnose.probe import Case
from diagnose.records.evidence import Site
from diagnose.records.result import HostMemory, HostPart, HostSample
from diagnose.records.sizes import format_size

from . import culprits
from .outlook import whole_forecast_of

_SHOWN_SHARE = 0.02
_NAMES = {"kept": "data", "rise": "data", "workers": "workers", "repetition": "kept results"}


def _sample(run: SampledRun) -> HostSample:
    size = sum(source.share * (source.size or 0) for source in run.sources)
    peak = max(each.peak + each.workers for each in run.stretches)
    return HostSample(int(size), peak, run.sampling.until is None)


def _parts(case: Case, forecast: Forecast) -> Iterator[HostPart]:
    def part(what: str, size: float, site: Site | None) -> HostPart:
        job = case.program.job
        cell, line = job.position(site) if site else (None, None)
        return HostPart(what, int(size), job.display_name(site.file) if site else None, line, cell)

    peak, found, processes = forecast.peak(), forecast.at_peak(), forecast.processes
    growing = culprits.growing_parts(forecast) if DATA in forecast.causes and forecast.study.attributions else []
    by_line = culprits.at_peak(forecast) if growing and set(growing) <= set(found) else []
    parts = [part(_NAMES["kept"], each.size * processes, each.stack[-1]) for each in by_line]
    for each in found:
        if each.share:
            sites = {WEIGHTS: forecast.runs[0].model_site, GAPS: None}
            parts += [part(what, size, sites.get(what, each.stretch.site)) for what, size in each.share.sizes.items()]
        elif (each.trend.growth > 0 or each.repetition or each.kind == "workers") and not (by_line and each in growing):
            what = "shuffled order" if each.repetition and each.repetition.kind == "order" else _NAMES[each.kind]
            parts.append(part(what, each.trend.firm * processes, (each.repetition or each.stretch).site))
    parts.append(part("workers' imports", forecast.in_new_interpreters(), None))
    parts = sorted((each for each in parts if each.bytes > peak * _SHOWN_SHARE), key=lambda each: -each.bytes)
    imports = forecast.baseline * processes
    rest = peak - imports - sum(each.bytes for each in parts)
    yield from (*parts, part("imports", imports, None))
    if rest > peak * _SHOWN_SHARE:
        yield part("the rest", rest, None)


def summarise(case: Case) -> HostMemory | None:
    forecast = whole_forecast_of(case)
    if forecast is None or not (
        forecast.causes or any(run.evidence.finished or run.evidence.runs for run in forecast.runs)
    ):
        return None
    uses, target = [each.model for each in forecast.runs[0].stretches], forecast.study.target
    mapped = forecast.mapped
    not_counted = [f"{format_size(mapped)} of weights that stay mapped from their checkpoint"] * bool(mapped)
    if any(each.beside_device is not None for each in uses) and not (target and target.kind == "mps"):
        not_counted.append("what the device's driver takes")
    return HostMemory(
        basis=forecast.basis,
        limit_bytes=forecast.study.ram,
        peak_bytes=forecast.peak(),
        peak_range_bytes=[forecast.peak("low"), forecast.peak("high")],
        data_bytes=forecast.data_bytes or None,
        sources=[source.name for source in forecast.runs[0].sources if source.share < 1],
        samples=[_sample(run) for run in forecast.runs if run.main_source],
        parts=list(_parts(case, forecast)),
        not_counted=not_counted,
        limit_source=forecast.study.source,
        processes=forecast.processes,
        mapped_bytes=mapped,
    )
