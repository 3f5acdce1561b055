"""Writes `Evidence.data`. The data sets are read when the job has ended, so that reading them changes nothing."""

from diagnose.rehearsal.extension import Rehearsal
from diagnose.rehearsal.recorders.current_run import CurrentRun
from diagnose.rehearsal.recorders.data.sets import Sets
from diagnose.rehearsal.recorders.data.texts import Texts


def start(rehearsal: Rehearsal) -> None:
    evidence, events, code = rehearsal.evidence, rehearsal.events, rehearsal.code
    Texts(evidence.data, code, events)
    Sets(evidence, code, events, CurrentRun(evidence, events), trusts_names=not rehearsal.request.substitutes)
