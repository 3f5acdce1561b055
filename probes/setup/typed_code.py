"""The source behind the trace that was made for a job's number types."""

from dataclasses import replace

from diagnose.probe import Case

from ..device_memory.job_code import JobCode


def training_code(case: Case) -> JobCode | None:
    """The code of the traced training, or of the last section if the job never trains."""
    if case.typed is None:
        return None
    sections = case.typed.sections
    section = next((each for each in sections if each.kind == "training"), sections[-1])
    return JobCode(replace(case, trace=case.typed), section)
