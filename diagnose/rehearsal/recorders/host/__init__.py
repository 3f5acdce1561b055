"""Measures the RAM of the job's real data pipeline on a share of its data, and sizes what its models would add."""

import sys

from diagnose.memory.host.imports import lean_bytes
from diagnose.rehearsal.events import JobStarts
from diagnose.rehearsal.extension import Rehearsal
from diagnose.rehearsal.recorders.host import attribution, examples, sources
from diagnose.rehearsal.recorders.host.meter import Meter


def start(rehearsal: Rehearsal) -> None:
    events, journal = rehearsal.events, rehearsal.journal
    assert rehearsal.request.sampling
    meter = Meter(rehearsal.request.sampling, events, journal)
    meter.run.lean_imports = None if rehearsal.request.is_recipe else lean_bytes(rehearsal.request.imports)
    sources.listen(events, meter, journal)
    attribution.listen(meter, rehearsal.code, journal.folder)
    events.on(JobStarts, lambda _: examples.seed())  # So that a job and its patched copy split and shuffle alike.
    if "torch" in sys.modules:
        _follow_models(rehearsal, meter)


def _follow_models(rehearsal: Rehearsal, meter: Meter) -> None:
    from diagnose.rehearsal.recorders.host import runs
    from diagnose.rehearsal.recorders.host.loaders import Loaders
    from diagnose.rehearsal.recorders.host.loops import MeasuredLoops
    from diagnose.rehearsal.recorders.host.moves import Moves
    from diagnose.rehearsal.recorders.host.tensors import ModelTensors
    from diagnose.rehearsal.recorders.host.weights import Weights

    request, evidence, events, code = rehearsal.request, rehearsal.evidence, rehearsal.events, rehearsal.code
    tensors = ModelTensors(request.target, meter, events)
    events.on(JobStarts, lambda _: tensors.begin(evidence))
    Weights(request.launch, code, events, Moves(events, tensors), tensors)
    loaders = Loaders(code, events, tensors.holdings, meter)
    rehearsal.script.loops = MeasuredLoops(rehearsal.mode, evidence, code, events, tensors, loaders)
    runs.listen(evidence, code, events, tensors)
