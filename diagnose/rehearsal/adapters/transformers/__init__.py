"""transformers: models without their weights, and a Trainer that does a little of everything that it would."""

import sys
from typing import TYPE_CHECKING

from diagnose.rehearsal.adapters.transformers import pretrained, tensorflow, tokenizing
from diagnose.rehearsal.core import Hooks
from diagnose.rehearsal.extension import Rehearsal
from diagnose.rehearsal.protocol import REVIVE

if TYPE_CHECKING:
    from diagnose.rehearsal.adapters.transformers.quantization import Quantizers


def warm_up() -> None:
    """Version 5 compiles a table of renamed weights when it first loads a model."""
    if conversions := sys.modules.get("transformers.conversion_mapping"):
        conversions.get_checkpoint_conversion_mapping("")


def install(hooks: Hooks, rehearsal: Rehearsal) -> None:
    mode, evidence, code = rehearsal.mode, rehearsal.evidence, rehearsal.code
    with hooks.giving("models"):
        pretrained.install(hooks, evidence, code, rehearsal.events)
        if rehearsal.request.is_for_keras:
            tensorflow.install(hooks, mode, evidence, code.files)
    if not rehearsal.request.is_for_keras and "torch" in sys.modules:
        _install_for_torch(hooks, rehearsal)


def _install_for_torch(hooks: Hooks, rehearsal: Rehearsal) -> None:
    from diagnose.rehearsal.adapters.transformers import attention, generation, live, on_device, outlined, saving
    from diagnose.rehearsal.adapters.transformers.models import Models
    from diagnose.rehearsal.adapters.transformers.quantization import Quantizers

    mode, evidence, events, code = rehearsal.mode, rehearsal.evidence, rehearsal.events, rehearsal.code
    judge, device = rehearsal.judge, rehearsal.device
    quantizers = Quantizers(code, judge)
    with hooks.giving("models"):
        Models(mode, evidence, code, events, judge).install(hooks)
        if mode.weights != "real":
            attention.install(hooks, events, judge)
            quantizers.install(hooks, events)
        if not mode.runs_models:
            outlined.keep_saved_tie(hooks)
        if REVIVE in rehearsal.request.code[rehearsal.request.entry]:
            live.install(mode, evidence, rehearsal.request.entry)
    with hooks.giving("evaluations"):
        generation.install(hooks, mode, evidence, code, events)
    with hooks.giving("saves"):
        saving.install(hooks, rehearsal)
    if device:
        with hooks.giving("devices"):
            on_device.install(hooks, code, events, device, rehearsal.rank)
            tokenizing.install(hooks, code, device.trace.tokenizing)
    else:
        with hooks.giving("data"):
            tokenizing.announce(hooks, evidence, events)
    if "accelerate" in sys.modules:  # There is no Trainer without it.
        _install_trainer(hooks, rehearsal, quantizers)


def _install_trainer(hooks: Hooks, rehearsal: Rehearsal, quantizers: "Quantizers") -> None:
    from diagnose.rehearsal.adapters.transformers import (
        accumulation,
        checkpointing,
        evaluation,
        lean_trainer,
        on_device,
        training,
    )
    from diagnose.rehearsal.adapters.transformers.arguments import Arguments
    from diagnose.rehearsal.adapters.transformers.trainers import Trainers

    mode, evidence, events, code = rehearsal.mode, rehearsal.evidence, rehearsal.events, rehearsal.code
    arguments = Arguments(mode, code, events, rehearsal.judge, rehearsal.rank)
    trainers = Trainers(hooks, code, events)
    with hooks.giving("steps"):
        arguments.install(hooks, evidence)
        trainers.install(mode, arguments, quantizers)
        training.install(hooks, mode, evidence, code, events, trainers, rehearsal.request.ranks)
        accumulation.install(hooks, mode, evidence, events)
    with hooks.giving("evaluations"):
        evaluation.install(hooks, mode, evidence, code, events, trainers)
    with hooks.giving("saves"):
        checkpointing.install(hooks, mode, events, rehearsal.rank)
    if rehearsal.device:
        with hooks.giving("devices"):
            on_device.install_trainer(hooks, arguments.as_written, rehearsal.device, rehearsal.rank)
            lean_trainer.install(hooks, events, arguments.as_written, rehearsal.device)
