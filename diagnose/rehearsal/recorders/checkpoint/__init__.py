"""Follows what training changes, what the job saves and what it loads."""

from diagnose.rehearsal.extension import Rehearsal
from diagnose.rehearsal.recorders.checkpoint.loads import Loads
from diagnose.rehearsal.recorders.checkpoint.restart import Restarter
from diagnose.rehearsal.recorders.checkpoint.saves import Saves
from diagnose.rehearsal.recorders.checkpoint.trained import Trained


def start(rehearsal: Rehearsal) -> None:
    mode, evidence, code, events = rehearsal.mode, rehearsal.evidence, rehearsal.code, rehearsal.events
    trained = Trained(evidence.checkpoints, events)
    Saves(mode, evidence, code, events, trained, lambda: rehearsal.script.loops.lengths)
    Loads(evidence.checkpoints, code, events, trained)
    if mode.restarts:
        Restarter(evidence, code, events, trained)
