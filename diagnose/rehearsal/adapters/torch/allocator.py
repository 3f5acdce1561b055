"""Makes torch allocate as it would on the target, and notes how the job configures the allocator."""

import os
import warnings
from dataclasses import replace
from typing import Any

import torch

from diagnose.memory.device.limits import ALLOC_CONF, HIGH, LOW
from diagnose.memory.device.trace import Setting
from diagnose.rehearsal.core import Hooks, JobCode
from diagnose.rehearsal.standins.device import autocast, kernels
from diagnose.rehearsal.standins.device.tracer import Tracer

_VARIABLES = (HIGH, LOW, *ALLOC_CONF)


def install(hooks: Hooks, code: JobCode, tracer: Tracer) -> None:
    wrap, settings = hooks.wrap, tracer.trace.settings
    settings += [Setting(name, os.environ[name], None) for name in _VARIABLES if name in os.environ]

    @wrap(os, "putenv")  # `os.environ` goes through it.
    def note_variable(original: Any, name: Any, value: Any) -> None:
        setting = Setting(os.fsdecode(name), os.fsdecode(value), None, late=tracer.in_use)
        known = [each.value for each in settings if each.name == setting.name]
        if setting.name in _VARIABLES and known[-1:] != [setting.value]:  # Libraries write all variables back.
            settings.append(replace(setting, site=code.site()))
        original(name, value)

    if tracer.target.kind == "cpu":
        return
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # That a kernel is overridden.
        kernels.register(tracer)
        autocast.register(tracer)
    if tracer.target.kind == "cuda":  # There, optimizers update all tensors at once unless told otherwise.
        wrap(torch.utils._foreach_utils, "_get_foreach_kernels_supported_devices")(lambda usual: [*usual(), "cpu"])

    @wrap(torch.Tensor, "__deepcopy__")
    def copy_beside(original: Any, self: Any, memo: dict[int, Any]) -> Any:
        """The original copies the storage, past the tracer."""
        if id(self) not in memo and self.is_leaf and tracer.holds(self):
            memo[id(self)] = self.detach().clone().requires_grad_(self.requires_grad)
        return original(self, memo)
