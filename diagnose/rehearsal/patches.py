"""The one mechanism by which a rehearsal changes libraries. Nothing is undone: the process is thrown away.

Hooks are strict. One that cannot be set leaves a gap in the evidence, and if it is the guard's, the job does not run.
"""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any, TypeVar

from diagnose.records.evidence import Gap
from diagnose.system.imports import ImportWatcher

F = TypeVar("F", bound=Callable[..., Any])

_NATIVE_MODULES = {"posix", "nt", "_io", "pyarrow.lib"}  # They rely on their own originals.


def _class_like(original: type, make: Callable[..., Any]) -> Any:
    """Calls `make`, and still answers `isinstance` as the original does."""

    class Delegating(type):
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return make(*args, **kwargs)

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, original)

    return Delegating(original.__name__, (), {})


class Unguarded(PermissionError):
    """A hook of the guard cannot be set."""


def gap_in(module: str, what: str) -> Gap:
    library = module.partition(".")[0]
    return Gap(library, str(getattr(sys.modules.get(library), "__version__", "")), what)


def _module_of(owner: Any) -> str:
    return owner.__name__ if isinstance(owner, ModuleType) else str(getattr(owner, "__module__", ""))


class Patches:
    def __init__(self, gaps: list[Gap]) -> None:
        self._gaps = gaps
        self._for_guard = False
        self._replaced: dict[int, tuple[Any, Any]] = {}
        self._imports = ImportWatcher()

    @contextmanager
    def for_guard(self, is_guard: bool = True) -> Iterator[None]:
        before, self._for_guard = self._for_guard, is_guard
        try:
            yield
        finally:
            self._for_guard = before

    @contextmanager
    def adapting(self, library: str) -> Iterator[None]:
        """An error here is ours: most likely a class or module that the library no longer has."""
        try:
            yield
        except Unguarded:
            raise
        except Exception as error:
            self._miss(gap_in(library, f"{type(error).__name__}: {error}"[:200]))

    def _miss(self, gap: Gap) -> None:
        if self._for_guard:
            raise Unguarded(f"the guard {gap}")
        if gap not in self._gaps:
            self._gaps.append(gap)

    def wrap(self, owner: Any, *names: str, optional: bool = False) -> Callable[[F], F]:
        """Route `owner.name(...)` to `around(original, ...)`. A name is `optional` if no verdict is lost without it."""

        def decorate(around: F) -> F:
            for name in names:
                if hasattr(owner, name):
                    self._wrap(owner, name, around)
                elif not optional:
                    self._miss(gap_in(_module_of(owner), f"`{getattr(owner, '__name__', '')}.{name}` is not found"))
            return around

        return decorate

    def _wrap(self, owner: Any, name: str, around: Callable[..., Any]) -> None:
        stored = inspect.getattr_static(owner, name, None) if isinstance(owner, type) else None
        original = stored.__func__ if isinstance(stored, classmethod) else getattr(owner, name)

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return around(original, *args, **kwargs)

        replacement = _class_like(original, wrapper) if isinstance(original, type) else wrapper
        setattr(owner, name, type(stored)(wrapper) if isinstance(stored, classmethod | staticmethod) else replacement)
        if isinstance(owner, ModuleType):
            self._replaced[id(original)] = (original, replacement)

    def answer(self, owner: Any, name: str, value: Any = None, *, optional: bool = False) -> None:
        """Make `owner.name(...)` do nothing but return `value`."""
        self.wrap(owner, name, optional=optional)(lambda *_, **__: value)

    def rebind(self) -> None:
        """Reach the modules that took a function with `from ... import` before it was wrapped."""
        replaced = self._replaced
        for name, module in list(sys.modules.items()):
            if name in _NATIVE_MODULES or not issubclass(type(module), ModuleType):
                continue
            namespace = object.__getattribute__(module, "__dict__")
            if replaced.keys().isdisjoint(map(id, namespace.values())):  # Nearly all are, and this loop runs in C.
                continue
            for key in list(namespace):
                while id(namespace[key]) in replaced:
                    namespace[key] = replaced[id(namespace[key])][1]
        self._replaced = {}

    def when_imported(self, name: str, callback: Callable[[Any], object]) -> None:
        is_guard = self._for_guard

        def adapt(module: ModuleType) -> None:
            with self.for_guard(is_guard), self.adapting(name):
                callback(module)

        self._imports.when_imported(name, adapt)
