"""Hooks that failed in the rehearsals that a probe reads. Its silence then proves nothing."""

from diagnose.probe import Capability, Case, Probe
from diagnose.records.evidence import Gap


def _gaps(case: Case, capability: Capability) -> list[Gap]:
    match capability:
        case "training":
            return case.evidence.gaps
        case "trace":
            return case.trace.evidence.gaps if case.trace else []
        case "outline":
            return case.outline.gaps if case.outline else []
        case "samples":
            return [gap for run in case.host.runs for gap in run.evidence.gaps] if case.host else []


def first_gap(probe: Probe, case: Case) -> Gap | None:
    gaps = [gap for capability in probe.needs for gap in _gaps(case, capability)]
    if case.typed and probe.wants_types and probe.wants_types(case.evidence):
        gaps += case.typed.evidence.gaps
    return next(iter(gaps), None)


def gap_reason(gap: Gap) -> str:
    return f"diagnose {gap}. Update diagnose, or install a version of {gap.library} that it was tested with"
