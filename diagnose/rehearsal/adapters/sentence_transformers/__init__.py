"""sentence-transformers: chains of modules around a transformers model, and trainers whose loss runs the model."""

from diagnose.rehearsal.adapters.sentence_transformers import encoding, fitting, losses, models
from diagnose.rehearsal.core import Hooks
from diagnose.rehearsal.extension import Rehearsal


def install(hooks: Hooks, rehearsal: Rehearsal) -> None:
    mode = rehearsal.mode
    with hooks.giving("models"):
        models.install(hooks, mode, rehearsal.code.files, rehearsal.request.target)
    with hooks.giving("data"):
        fitting.install(hooks)
    with hooks.giving("steps"):
        losses.install(hooks, mode, rehearsal.events)
    with hooks.giving("evaluations"):
        encoding.install(hooks, mode, rehearsal.evidence, rehearsal.events)
