"""Each listens to events and writes one part of the evidence. Nothing here patches a library, or judges."""

import sys

from diagnose.rehearsal.extension import Recorder, Rehearsal
from diagnose.rehearsal.recorders import host, runs


def _training(rehearsal: Rehearsal) -> None:
    if not rehearsal.request.is_for_keras and "torch" in sys.modules:
        from diagnose.rehearsal.recorders.training import stray_ids
        from diagnose.rehearsal.recorders.training.steps import Steps

        Steps(rehearsal.mode, rehearsal.evidence, rehearsal.code, rehearsal.events, rehearsal.journal.save)
        stray_ids.watch(rehearsal.evidence, rehearsal.code, rehearsal.events)


def _optimization_and_data(rehearsal: Rehearsal) -> None:
    """Of a restarted job, rules read only its checkpoints and how it ended."""
    if not (rehearsal.request.is_for_keras or rehearsal.mode.restarts) and "torch" in sys.modules:
        from diagnose.rehearsal.recorders import optimization

        optimization.start(rehearsal)
        if "numpy" in sys.modules:  # torch runs without it.
            from diagnose.rehearsal.recorders import data

            data.start(rehearsal)


def _checkpoint(rehearsal: Rehearsal) -> None:
    if not rehearsal.request.is_for_keras and "torch" in sys.modules:
        from diagnose.rehearsal.recorders import checkpoint

        checkpoint.start(rehearsal)


def _device(rehearsal: Rehearsal) -> None:
    if rehearsal.device:
        from diagnose.rehearsal.recorders import device, timing

        device.start(rehearsal, rehearsal.device)
        if rehearsal.device.target.kind == "cuda":
            timing.start(rehearsal, rehearsal.device)


def _outline(rehearsal: Rehearsal) -> None:
    if "torch" in sys.modules and "transformers" in sys.modules:
        from diagnose.rehearsal.recorders import outline

        outline.start(rehearsal)


RECORDERS = (
    Recorder(runs.start, ("training", "device", "host", "outline")),
    Recorder(_training, ("training",)),
    Recorder(_optimization_and_data, ("training",)),
    Recorder(_checkpoint, ("training",)),
    Recorder(_device, ("device",)),
    Recorder(host.start, ("host",)),
    Recorder(_outline, ("outline",)),
)
