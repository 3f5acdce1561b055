"""torch: modules, losses, optimizers, loaders and devices. A library with no adapter still trains through these."""

import torch

from diagnose.rehearsal.adapters.torch import (
    allocator,
    devices,
    distributed,
    group,
    loaders,
    moves,
    precision,
    steps,
    weights,
)
from diagnose.rehearsal.adapters.torch.functions import Functions
from diagnose.rehearsal.core import Hooks
from diagnose.rehearsal.events import JobStarts
from diagnose.rehearsal.extension import Rehearsal
from diagnose.rehearsal.standins.large_modules import LargeModules


def install(hooks: Hooks, rehearsal: Rehearsal) -> None:
    mode, evidence, events, code = rehearsal.mode, rehearsal.evidence, rehearsal.events, rehearsal.code
    judge, device = rehearsal.judge, rehearsal.device
    if rehearsal.request.threads:
        torch.set_num_threads(rehearsal.request.threads)
    if mode.weights == "random":
        LargeModules(mode.most_parameters, evidence, events)
    places = moves.Places(code, judge)
    functions = Functions(evidence, code, events, places, device)
    events.on(JobStarts, lambda _: functions.__enter__())  # For the rest of the process.
    with hooks.giving("steps"):
        steps.install(hooks, mode, code, events)
    with hooks.giving("data"):
        loaders.install(hooks, mode, evidence, code, events, judge.target)
    with hooks.giving("models"):
        weights.install(hooks, mode, code, events)
        moves.install(hooks, events, places, device)
    with hooks.giving("devices"):
        devices.install(hooks, judge.target, code, events, device)
        precision.install(hooks, code, events, judge, device)
        if device:
            allocator.install(hooks, code, device)
        group.install(hooks, rehearsal.request, code, device)
        distributed.install(hooks, code, device, rehearsal.rank)
