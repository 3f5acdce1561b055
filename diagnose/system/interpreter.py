"""The Python that a job runs in, which need not be ours, and the libraries that it has."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, wraps
from importlib import metadata
from importlib.machinery import PathFinder
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

OLDEST, NEWEST = (3, 10), (3, 13)

_ASKING_SECONDS = 30
# Any Python can answer. Libraries that were installed in editable mode are known only to finders of its own.
_QUESTION = """
import sys
sys.path[:] = [each for each in sys.path if each]
import json
files = {}
if sys.version_info >= (3, 10):
    from importlib.util import find_spec
    files = {name: getattr(find_spec(name), "origin", None) for name in sys.argv[1:]}
print("\\n" + json.dumps([sys.executable, list(sys.version_info[:2]), sys.prefix, sys.path, files]))
"""
_OFTEN_EDITABLE = ("torch", "transformers", "trl", "peft", "datasets", "accelerate")


class NoInterpreter(Exception):
    """The message says why, and can follow the path."""


@dataclass(frozen=True)
class Interpreter:
    executable: str = sys.executable
    path: tuple[str, ...] | None = None  # None for our own.
    files: tuple[tuple[str, str], ...] = ()

    def file_of(self, library: str) -> str | None:
        """Of a top-level module, which is not imported."""
        if library in dict(self.files):
            return dict(self.files)[library]
        spec = importlib.util.find_spec(library) if self.path is None else PathFinder.find_spec(library, self.path)
        return spec.origin if spec else None

    def version_of(self, distribution: str) -> str | None:
        found = metadata.distributions(name=distribution, path=list(sys.path if self.path is None else self.path))
        return next((each.version for each in found), None)


OURS = Interpreter()
_current = ContextVar("interpreter", default=OURS)


def current() -> Interpreter:
    """That of the job that is being checked."""
    return _current.get()


def other_executable() -> str | None:
    return None if current() == OURS else current().executable


@contextmanager
def using(interpreter: Interpreter) -> Iterator[None]:
    token = _current.set(interpreter)
    try:
        yield
    finally:
        _current.reset(token)


def cached_for_each(function: Callable[[str], T]) -> Callable[[str], T]:
    """A cache for what depends on the interpreter."""
    cached = cache(lambda _, name: function(name))
    return wraps(function)(lambda name: cached(current(), name))


def find_interpreter(name: str, cwd: Path) -> Interpreter:
    """By its path, its name on PATH or the folder of its environment. A link is kept, since it makes a venv."""
    path = os.path.abspath(cwd / os.path.expanduser(name))
    path = os.path.join(path, "bin", "python") if os.path.isdir(path) else path
    found = path if os.path.lexists(path) or os.sep in name else shutil.which(name)
    if found is None or not os.path.isfile(found):
        raise NoInterpreter("is not found")
    if not os.path.basename(found).startswith(("python", "pypy")):  # Any other program would really run.
        raise NoInterpreter("is not named like a Python interpreter")
    try:
        command = [found, "-B", "-c", _QUESTION, *_OFTEN_EDITABLE]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_ASKING_SECONDS)
        executable, version, prefix, search_path, files = json.loads(done.stdout.splitlines()[-1])
    except OSError as error:
        raise NoInterpreter(f"cannot be started ({error.strerror})") from None
    except (subprocess.TimeoutExpired, ValueError, IndexError, TypeError):
        raise NoInterpreter("does not answer as a Python interpreter would") from None
    if os.path.realpath(prefix) == os.path.realpath(sys.prefix) and tuple(version) == sys.version_info[:2]:
        return OURS
    if not OLDEST <= tuple(version) <= NEWEST:
        supported = " to ".join(".".join(map(str, each)) for each in (OLDEST, NEWEST))
        raise NoInterpreter(f"is Python {version[0]}.{version[1]}, and diagnose rehearses in {supported}")
    return Interpreter(executable, tuple(search_path), tuple((name, file) for name, file in files.items() if file))
