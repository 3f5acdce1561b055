"""Finds the modules that hold given objects."""

import sys
from array import array
from collections.abc import Iterator, Set
from types import ModuleType
from typing import Any

_NATIVE_MODULES = {"posix", "nt", "_io", "pyarrow.lib"}  # They rely on their own originals.
# Reading a value counts a reference to it, which makes a forked process copy its page. These ids spare it that.
_listed: dict[int, "array[int]"] = {}


def _namespaces() -> Iterator[dict[str, Any]]:
    for name, module in list(sys.modules.items()):
        if name not in _NATIVE_MODULES and issubclass(type(module), ModuleType):
            yield object.__getattribute__(module, "__dict__")


def list_contents() -> None:
    """Call it before a fork."""
    for each in _namespaces():
        if len(_listed.get(id(each), ())) != len(each):
            _listed[id(each)] = array("Q", map(id, each.values()))


def holding(ids: Set[int]) -> Iterator[dict[str, Any]]:
    for namespace in _namespaces():
        listed = _listed.get(id(namespace), ())
        if not ids.isdisjoint(listed if len(listed) == len(namespace) else map(id, namespace.values())):
            yield namespace
