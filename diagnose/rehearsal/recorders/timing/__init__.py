"""Writes `Trace.work`: the operations of each part of a step, and how often the full run repeats them."""

from diagnose.rehearsal.events import JobEnds
from diagnose.rehearsal.extension import Rehearsal
from diagnose.rehearsal.recorders.optimization.cadence import Places
from diagnose.rehearsal.recorders.timing.feeding import Feeds
from diagnose.rehearsal.recorders.timing.full_run import FullRun
from diagnose.rehearsal.recorders.timing.spots import Spots
from diagnose.rehearsal.standins.device.tracer import Tracer


def start(rehearsal: Rehearsal, device: Tracer) -> None:
    evidence, events, code = rehearsal.evidence, rehearsal.events, rehearsal.code
    spots = Spots(device, events, Places(evidence, code, lambda: rehearsal.script.loops.active))
    feeds = Feeds(device.workload, events)

    def finish(_: JobEnds) -> None:
        if device.workload.failure is None:
            device.trace.work = FullRun(device, evidence, code.loops_with_exit, feeds).work_of(spots)

    events.on(JobEnds, finish)
