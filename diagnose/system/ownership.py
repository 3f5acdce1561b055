"""Tells a library's file from one of the user's."""

import os
import sys
import sysconfig
from collections.abc import Iterable

_OURS_OR_PYTHONS = (os.path.dirname(os.path.dirname(__file__)) + os.sep, sysconfig.get_path("stdlib") + os.sep)
_TRAINING_LIBRARIES = ("torch", "transformers", "datasets", "accelerate", "peft", "trl")


def is_installed(path: str) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep))


def is_library_file(path: str, modules: Iterable[str] = ()) -> bool:
    """Libraries that were installed in editable mode lie outside site-packages, and are known by their `modules`."""
    if path.startswith((*_OURS_OR_PYTHONS, "<frozen ")) or is_installed(path):
        return True
    loaded = [getattr(sys.modules.get(name), "__dict__", {}) for name in (*_TRAINING_LIBRARIES, *modules)]
    folders = tuple(folder + os.sep for module in loaded for folder in module.get("__path__", ()))
    return path.startswith(folders) or any(path == module.get("__file__") for module in loaded)
