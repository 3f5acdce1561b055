"""Calls back when a module has been imported, without importing it."""

import importlib.machinery
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class ImportWatcher:
    def __init__(self) -> None:
        self._waiting: dict[str, list[Callable[[ModuleType], object]]] = {}
        sys.meta_path.insert(0, self)

    def when_imported(self, name: str, callback: Callable[[Any], object]) -> None:
        if name in sys.modules:
            callback(sys.modules[name])
        else:
            self._waiting.setdefault(name, []).append(callback)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name in self._waiting else None
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_then_call(module: ModuleType) -> None:
            execute(module)
            for callback in self._waiting.pop(name, []):
                callback(module)

        spec.loader.exec_module = execute_then_call  # type: ignore[method-assign]
        return spec
