"""The one mechanism by which a rehearsal changes libraries. Nothing is undone: the process is thrown away.

Hooks are strict. One that cannot be set leaves a gap in the evidence, and if it is the guard's, the job does not run.
"""

import ctypes
import functools
import gc
import inspect
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any, TypeVar

from diagnose.records.evidence import Capability, Gap
from diagnose.rehearsal.core import namespaces
from diagnose.system.imports import ImportWatcher

F = TypeVar("F", bound=Callable[..., Any])


class Unguarded(PermissionError):
    """A hook of the guard cannot be set."""


@dataclass(frozen=True)
class Scope:
    owner: str = ""  # An adapter's library, or the guard.
    is_guard: bool = False
    gives: Capability | None = None  # With None, every capability depends on it.


@dataclass(frozen=True)
class Hook:
    target: str
    scope: Scope
    is_required: bool


def gap_in(module: str, cause: str, lost: Capability | None = None) -> Gap:
    library = module.partition(".")[0]
    return Gap(library, str(getattr(sys.modules.get(library), "__version__", "")), cause, lost)


def note_unseen(gaps: list[Gap], what: str, error: Exception) -> None:
    """The error's own words are left out, since they may quote the data."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    where = f"{os.path.basename(frame.filename)}:{frame.lineno}"
    if not any(each.cause.startswith(what) for each in gaps):
        gaps.append(Gap("", "", f"{what} was not recorded: {type(error).__name__} at {where}", changes_job=False))


def _module_of(holder: Any) -> str:
    return holder.__name__ if isinstance(holder, ModuleType) else str(getattr(holder, "__module__", ""))


def name_of(holder: Any, name: str) -> str:
    return f"{getattr(holder, '__name__', '')}.{name}"


def _class_like(original: type, make: Callable[..., Any]) -> Any:
    """Calls `make`, and still answers `isinstance` as the original does."""

    class Delegating(type):
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return make(*args, **kwargs)

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, original)

    return Delegating(original.__name__, (), {})


def _set(holder: Any, name: str, value: Any) -> None:
    try:
        setattr(holder, name, value)
    except TypeError:  # Native code defines the class, which shows its dict only through a read-only view.
        gc.get_referents(vars(holder))[0][name] = value
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(holder))


class Hooks:
    def __init__(self, gaps: list[Gap]) -> None:
        self.set: dict[tuple[int, str], Hook] = {}
        self._gaps = gaps
        self._scope = Scope()
        self._replaced: dict[int, tuple[Any, Any]] = {}
        self._imports = ImportWatcher()

    @property
    def owner(self) -> str:
        return self._scope.owner

    def owned_by(self, owner: str, is_guard: bool = False) -> AbstractContextManager[None]:
        return self._within(Scope(owner, is_guard), owner)

    def giving(self, capability: Capability) -> AbstractContextManager[None]:
        """Without the hooks that are set inside, probes that need this capability pass no job."""
        return self._within(replace(self._scope, gives=capability), self._scope.owner)

    @contextmanager
    def _within(self, scope: Scope, library: str) -> Iterator[None]:
        """An error here is ours: most likely a class or module that the library no longer has."""
        before, self._scope = self._scope, scope
        try:
            yield
        except Exception as error:
            if scope.is_guard and isinstance(error, OSError):
                raise
            self._miss(scope, library, f"{type(error).__name__}: {error}"[:200])
        finally:
            self._scope = before

    @contextmanager
    def observing(self, what: str) -> Iterator[None]:
        """For code that only looks. If it fails, the job goes on."""
        try:
            yield
        except Exception as error:
            note_unseen(self._gaps, what, error)

    def _miss(self, scope: Scope, module: str, cause: str) -> None:
        gap = gap_in(module, cause, scope.gives)
        if scope.is_guard:
            raise Unguarded(f"the guard {gap}")
        if gap not in self._gaps:
            self._gaps.append(gap)

    def finds(self, holder: Any, name: str) -> bool:
        return hasattr(holder, name)

    def wrap(self, holder: Any, *names: str, optional: bool = False) -> Callable[[F], F]:
        """Route `holder.name(...)` to `around(original, ...)`. Some versions lack an `optional` one by design."""

        def decorate(around: F) -> F:
            for name in names:
                hook = Hook(name_of(holder, name), self._scope, not optional)
                if not self.finds(holder, name):
                    if not optional:
                        self._miss(hook.scope, _module_of(holder), f"`{hook.target}` is not found")
                elif (first := self.set.setdefault((id(holder), name), hook)) is hook:
                    self._wrap(holder, name, around, hook)
                else:
                    self._miss(hook.scope, _module_of(holder), f"`{hook.target}` is hooked by {first.scope.owner} too")
            return around

        return decorate

    def _wrap(self, holder: Any, name: str, around: Callable[..., Any], hook: Hook) -> None:
        stored = inspect.getattr_static(holder, name, None) if isinstance(holder, type) else None
        original = stored.__func__ if isinstance(stored, classmethod) else getattr(holder, name)

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            try:
                return around(original, *args, **kwargs)
            except TypeError as error:
                if (error.__traceback__ and error.__traceback__.tb_next) or hook.scope.is_guard:
                    raise
            # The hook does not take these arguments. If the library does not either, its own error is the job's.
            result = original(*args, **kwargs)
            self._miss(hook.scope, _module_of(holder), f"`{hook.target}` takes other arguments")
            return result

        replacement = _class_like(original, wrapper) if isinstance(original, type) else wrapper
        _set(holder, name, type(stored)(wrapper) if isinstance(stored, classmethod | staticmethod) else replacement)
        if isinstance(holder, ModuleType):
            self._replaced[id(original)] = (original, replacement)

    def answer(self, holder: Any, name: str, value: Any = None, *, optional: bool = False) -> None:
        """Make `holder.name(...)` do nothing but return `value`."""
        self.wrap(holder, name, optional=optional)(lambda *_, **__: value)

    def rebind(self) -> None:
        """Reach the modules that took a function with `from ... import` before it was wrapped."""
        replaced = self._replaced
        for namespace in namespaces.holding(replaced.keys()):
            for key in list(namespace):
                while id(namespace[key]) in replaced:
                    namespace[key] = replaced[id(namespace[key])][1]
        self._replaced = {}

    def when_imported(self, name: str, callback: Callable[[Any], object]) -> None:
        scope = self._scope

        def adapt(module: ModuleType) -> None:
            with self._within(scope, name):
                callback(module)

        self._imports.when_imported(name, adapt)
