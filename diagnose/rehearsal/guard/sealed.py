"""Wraps the methods of classes that native code defines, which refuse to have attributes set."""

import ctypes
import gc
from collections.abc import Callable
from typing import Any


def wrap_method(owner: type, name: str, around: Callable[..., Any]) -> None:
    """Route `instance.name(...)` to `around(original, instance, ...)`, also for instances that native code makes."""
    original = getattr(owner, name)

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    (namespace,) = gc.get_referents(vars(owner))  # The dict behind the read-only view.
    namespace[name] = wrapper
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))
