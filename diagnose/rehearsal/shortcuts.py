"""Spares the import of transformers work that takes a fifth of its time. A job finds the same names."""

import functools
import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from diagnose.system.imports import ImportWatcher

_SOLVERS, _LOSSES = "scipy.optimize", "transformers.loss"


class _LaterSolvers(ModuleType):
    """Stands in for SciPy's solvers until one is needed. transformers imports one, for object detection alone."""

    def withdraw(self) -> None:
        if sys.modules.get(_SOLVERS) is self:
            del sys.modules[_SOLVERS]

    def linear_sum_assignment(self, *args: Any, **kwargs: Any) -> Any:
        return self.__getattr__("linear_sum_assignment")(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        # `inspect` asks every module for its file, and `from ... import` asks for its path.
        if name == "__file__" or (name == "__path__" and sys._getframe(1).f_globals["__name__"].startswith(_LOSSES)):
            raise AttributeError(name)
        self.withdraw()
        return getattr(importlib.import_module(_SOLVERS), name)


def _scan_models_once(utilities: Any) -> None:
    """transformers reads all of its model files twice, since it has more folders than its own cache holds.

    It also splits each into lines, to find the `__all__` at its end.
    """
    scan = getattr(utilities, "create_import_structure_from_path", None)
    if scan and hasattr(scan, "__wrapped__"):
        utilities.create_import_structure_from_path = functools.cache(scan.__wrapped__)
    if names_in := getattr(utilities, "fetch__all__", None):
        utilities.fetch__all__ = lambda file_content: names_in(file_content[file_content.rfind("\n__all__") + 1 :])


@contextmanager
def import_shortcuts() -> Iterator[None]:
    watcher, solvers = ImportWatcher(), _LaterSolvers(_SOLVERS)
    watcher.when_imported("transformers.utils.import_utils", _scan_models_once)
    watcher.when_imported(_LOSSES, lambda _: sys.modules.setdefault(_SOLVERS, solvers))
    watcher.when_imported(f"{_LOSSES}.loss_utils", lambda _: solvers.withdraw())
    try:
        yield
    finally:
        solvers.withdraw()
        sys.meta_path.remove(watcher)
