"""One example's tokens, from the first run that has any."""

from diagnose.probe import Case
from diagnose.records.pictures import Pictures


def pictures(case: Case) -> Pictures:
    return Pictures(example=next((run.example for run in case.evidence.runs if run.example), []))
