"""Gathers the probes' figures of a job."""

from collections.abc import Sequence
from dataclasses import fields

from diagnose.engine.repair import Repair
from diagnose.engine.timing import time_of, why_no_time
from diagnose.probe import Case, Probe
from diagnose.records.pictures import Pictures
from diagnose.records.result import Fixed, Memory, Result


def add_figures(result: Result, probes: Sequence[Probe], repair: Repair) -> None:
    """Those of the job as it was given, with all verified fixes, and as `--fix` left it."""

    def figures_of(cases: Sequence[Case]) -> Fixed:
        return Fixed(memory_of(probes, cases), pictures_of(probes, cases), time_of(cases[0]))

    cases = [state.case for state in repair.states]
    given = figures_of(cases[:1])
    result.memory, result.pictures = given.memory, given.pictures
    result.time, result.no_time = given.time, None if given.time else why_no_time(cases[0])
    if len(cases) == 1:
        return
    result.fixed = figures_of(cases[-1:])
    result.memory, result.pictures = memory_of(probes, cases), pictures_of(probes, cases[:-1])
    parts = {**vars(given.memory), **vars(given.pictures)}
    shown = {**vars(result.memory), **vars(result.pictures)}
    result.behind_fix = [name for name, part in shown.items() if part and not parts[name]]
    if any(each.fix and each.fix.applied for each in result.findings) and repair.to_be_written is not repair.state:
        result.written = figures_of([repair.to_be_written.case])


def memory_of(probes: Sequence[Probe], cases: Sequence[Case]) -> Memory:
    """From the first case that has each part: a job that stops before it trains has figures only once that is fixed."""
    pairs = [(probe, case) for case in cases for probe in probes]
    return Memory(
        device=next(filter(None, (p.tracing.memory(case) for p, case in pairs if p.tracing)), None),
        host=next(filter(None, (p.sampled.memory(case) for p, case in pairs if p.sampled)), None),
        ipu=next(filter(None, (p.placing.ipus(case) for p, case in pairs if p.placing)), None),
        ranks=next(filter(None, (p.placing.ranks(case) for p, case in pairs if p.placing)), None),
    )


def pictures_of(probes: Sequence[Probe], cases: Sequence[Case]) -> Pictures:
    """Likewise."""
    joined = Pictures()
    for draw in filter(None, (probe.pictures for probe in probes)):
        drawn = next((each for each in map(draw, cases) if each != Pictures()), Pictures())
        vars(joined).update({each.name: value for each in fields(drawn) if (value := getattr(drawn, each.name))})
    return joined
