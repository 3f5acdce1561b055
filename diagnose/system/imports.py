"""Calls back when a module has been imported, without importing it."""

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
        if sys.modules.get(name) is not None:
            callback(sys.modules[name])
        else:
            self._waiting.setdefault(name, []).append(callback)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self._waiting:
            return None
        # A package that is installed in editable mode may have a finder of its own.
        later = (each for each in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(each, "find_spec"))
        spec = next(filter(None, (each.find_spec(name, path, target) for each in later)), None)
        if spec is None or spec.loader is None or not hasattr(spec.loader, "exec_module"):
            return None
        execute = spec.loader.exec_module

        def execute_then_call(module: ModuleType) -> None:
            is_awaited = module.__name__ == name  # One loader may serve many modules.
            execute(module)
            for callback in self._waiting.pop(name, []) if is_awaited else ():
                callback(module)

        spec.loader.exec_module = execute_then_call  # type: ignore[method-assign]
        return spec
