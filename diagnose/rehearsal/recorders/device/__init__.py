"""Divides what a job would allocate on its target device by what the job is doing, and extrapolates what is cut."""

from diagnose.rehearsal.events import JobEnds, JobStarts
from diagnose.rehearsal.extension import Rehearsal
from diagnose.rehearsal.recorders.device import evaluations, generation
from diagnose.rehearsal.recorders.device.loops import TracedLoops
from diagnose.rehearsal.recorders.device.moves import Moves
from diagnose.rehearsal.recorders.device.sections import Sections
from diagnose.rehearsal.standins.device.tracer import Tracer


def start(rehearsal: Rehearsal, device: Tracer) -> None:
    mode, evidence, events, code = rehearsal.mode, rehearsal.evidence, rehearsal.events, rehearsal.code
    sections = Sections(device, code, events)
    rehearsal.script.loops = TracedLoops(mode, evidence, code, events, sections)
    evaluations.listen(events, sections)
    generation.listen(events, sections, mode.new_tokens)
    if device.target.kind != "cpu":
        Moves(events, sections)

    def finish(_: JobEnds) -> None:
        sections.finish(evidence.stop)
        if rehearsal.rank:
            rehearsal.rank.finish()
        rehearsal.journal.reply.trace = device.trace

    events.on(JobStarts, lambda _: device.begin(evidence))
    events.on(JobEnds, finish)
