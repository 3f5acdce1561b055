"""The time of a checked job."""

from diagnose.jobs.launching.slurm import allocation_of
from diagnose.memory.timing.estimate import estimate_time, why_untimed
from diagnose.probe import Case
from diagnose.records.result import Time


def time_of(case: Case) -> Time | None:
    time = estimate_time(case.trace, case.evidence) if case.trace else None
    if time and (slurm := case.program.job.start.slurm):
        time.limit_seconds = allocation_of(slurm).seconds
    return time


def why_no_time(case: Case) -> str | None:
    """None also for a job that was not traced, or that does not train."""
    trains = case.trace and any(section.kind == "training" for section in case.trace.sections)
    return why_untimed(case.trace) if case.trace and trains else None
