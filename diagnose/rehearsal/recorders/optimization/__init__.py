"""Writes `Evidence.optimization`, from what torch shows in any loop: a trainer's or the job's own."""

from diagnose.rehearsal.extension import Rehearsal
from diagnose.rehearsal.recorders.current_run import CurrentRun
from diagnose.rehearsal.recorders.optimization.cadence import Places
from diagnose.rehearsal.recorders.optimization.clipping import Clips
from diagnose.rehearsal.recorders.optimization.losses import Losses
from diagnose.rehearsal.recorders.optimization.modes import Modes
from diagnose.rehearsal.recorders.optimization.optimizers import Optimizers
from diagnose.rehearsal.recorders.optimization.outsiders import Outsiders
from diagnose.rehearsal.recorders.optimization.replicas import Replication
from diagnose.rehearsal.recorders.optimization.schedules import Schedules


def start(rehearsal: Rehearsal) -> None:
    evidence, events, code, target = rehearsal.evidence, rehearsal.events, rehearsal.code, rehearsal.request.target
    run = CurrentRun(evidence, events)
    places = Places(evidence, code, lambda: rehearsal.script.loops.active)
    optimizers = Optimizers(evidence, code, events, places, run)
    Schedules(evidence, events, places, optimizers)
    Outsiders(code, events, optimizers)
    Clips(evidence.optimization, code, events)
    Modes(evidence.optimization, code, events, run)
    Losses(evidence, code, events, run)
    Replication(evidence.optimization, code, events, (target and target.count) or 1)
