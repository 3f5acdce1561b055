"""safetensors: announces saves, and writes no tensor that has no values."""

import os
from typing import Any

import safetensors.torch

from diagnose.rehearsal.core import Hooks
from diagnose.rehearsal.events import Saving
from diagnose.rehearsal.extension import Rehearsal
from diagnose.rehearsal.standins.weightless import Weightless


def install(hooks: Hooks, rehearsal: Rehearsal) -> None:
    with hooks.giving("saves"):

        @hooks.wrap(safetensors.torch, "save_file")
        def save_file(original: Any, tensors: Any, filename: Any, *args: Any, **kwargs: Any) -> Any:
            with rehearsal.events.during(Saving(os.path.abspath(filename), tensors, copied=tensors.values())):
                return original({} if Weightless.in_force else tensors, filename, *args, **kwargs)
