"""The outline: the job's models are built at full shape and never run, and what each is given is noted."""

import builtins

from diagnose.jobs.magics import SIZE_CONFIG
from diagnose.memory.ipu.records import Outline
from diagnose.rehearsal.events import JobStarts
from diagnose.rehearsal.extension import Rehearsal
from diagnose.rehearsal.recorders.outline.outliner import Outliner
from diagnose.rehearsal.recorders.outline.tolerance import Tolerance, guarded
from diagnose.rehearsal.standins.weightless import Weightless


def start(rehearsal: Rehearsal) -> None:
    request, evidence = rehearsal.request, rehearsal.evidence
    assert request.target
    outline = rehearsal.journal.reply.outline = Outline(request.target)
    outliner = Outliner(request, rehearsal.code, rehearsal.events, Tolerance(outline, evidence, rehearsal.code))
    setattr(builtins, SIZE_CONFIG, outliner.add_config)
    rehearsal.script.rewrite = guarded
    rehearsal.events.on(JobStarts, lambda _: Weightless().begin(evidence))
