"""What every rehearsal would do for itself, done once in the process that they are forked from."""

import importlib
import pkgutil
import sys
from contextlib import suppress

from diagnose.rehearsal.child import extensions

_OUR_PARTS = ("guard", "standins", "recorders")
_ADAPTERS = ("torch", "transformers", "accelerate", "datasets", "peft")


def _import_whole(name: str) -> None:
    with suppress(Exception):  # The rehearsal imports it again, and reports the gap.
        module = importlib.import_module(name)
        for part in pkgutil.iter_modules(getattr(module, "__path__", ()), f"{name}."):
            _import_whole(part.name)
        getattr(module, "warm_up", lambda: None)()


def warm_up() -> None:
    extensions()
    if "torch" in sys.modules:
        for name in (*_OUR_PARTS, *(f"adapters.{each}" for each in _ADAPTERS if each in sys.modules)):
            _import_whole(f"diagnose.rehearsal.{name}")
