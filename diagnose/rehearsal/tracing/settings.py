"""Notes how the job configures the allocator, and when it empties the cache."""

import os
from dataclasses import replace
from typing import Any

import torch

from diagnose.memory.device.limits import ALLOC_CONF, FRACTION, HIGH, LOW
from diagnose.memory.device.trace import Setting
from diagnose.rehearsal.stage import Stage
from diagnose.rehearsal.tracing.tracer import Tracer

_VARIABLES = (HIGH, LOW, *ALLOC_CONF)


def install(stage: Stage) -> None:
    tracer: Tracer = stage.shared(Tracer)
    wrap, settings = stage.patches.wrap, tracer.trace.settings
    settings += [Setting(name, os.environ[name], None) for name in _VARIABLES if name in os.environ]

    @wrap(os, "putenv")  # `os.environ` goes through it.
    def note_variable(original: Any, name: Any, value: Any) -> None:
        setting = Setting(os.fsdecode(name), os.fsdecode(value), None, late=tracer.in_use)
        known = [each.value for each in settings if each.name == setting.name]
        if setting.name in _VARIABLES and known[-1:] != [setting.value]:  # Libraries write all variables back.
            settings.append(replace(setting, site=stage.site()))
        original(name, value)

    if module := {"cuda": torch.cuda, "mps": torch.mps}.get(tracer.target.kind):
        wrap(module, "empty_cache")(lambda _: tracer.ledger.empty_cache())

        @wrap(module, "set_per_process_memory_fraction")
        def note_fraction(_: Any, fraction: float, *__: Any, **___: Any) -> None:
            settings.append(Setting(FRACTION, str(fraction), stage.site()))

    def note_clearing(memory: Any) -> None:
        @wrap(memory, "clear_device_cache")
        def clear(original: Any, *args: Any, **kwargs: Any) -> None:
            original(*args, **kwargs)
            tracer.ledger.empty_cache()

    stage.patches.when_imported("accelerate.utils.memory", note_clearing)
