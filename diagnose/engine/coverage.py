"""Decides what a probe's silence proves: nothing, if a hook that it needs failed or its own figures show a fault."""

from diagnose.engine.assess import apply_rules
from diagnose.probe import Case, Coverage, Probe
from diagnose.records.evidence import Gap


def _first_gap(probe: Probe, case: Case) -> Gap | None:
    gaps = list(case.evidence.gaps)
    if case.trace and (probe.tracing or probe.placing):
        gaps += case.trace.evidence.gaps
    if case.typed and probe.wants_types and probe.wants_types(case.evidence):
        gaps += case.typed.evidence.gaps
    if case.outline and probe.placing:
        gaps += case.outline.gaps
    if case.host and probe.sampled:
        gaps += [gap for run in case.host.runs for gap in run.evidence.gaps]
        gaps += case.host.trace.evidence.gaps if case.host.trace else []
    return next((gap for gap in gaps if gap.lost is None or gap.lost in probe.needs), None)


def _reason(gap: Gap) -> str:
    way_out = f"install a version of {gap.library} that it was tested with" if gap.library else "report this"
    return f"diagnose {gap}. Update diagnose, or {way_out}"


def coverage_of(probe: Probe, case: Case) -> Coverage:
    if gap := _first_gap(probe, case):
        return Coverage("inconclusive", _reason(gap))
    recipe = case.program.job.recipe
    coverage = (recipe and recipe.left_out(probe.name, case.evidence)) or probe.coverage(case)
    if coverage.fault and not apply_rules([probe], case).faults:  # The user may have silenced one.
        return Coverage("inconclusive", f"{coverage.fault}, and no rule can tell why")
    return coverage
