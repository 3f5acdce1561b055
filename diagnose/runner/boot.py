"""Starts one of our processes in any interpreter, which gets diagnose, psutil if it lacks that, and nothing else.

Run as a file: `python boot.py FOLDER_OF_PSUTIL MODULE ARGUMENTS...`
"""

import os
import sys

if __name__ == "__main__" and not getattr(sys.flags, "safe_path", False):
    del sys.path[0]  # This folder, whose modules would hide others.

import importlib
import importlib.util
from importlib.machinery import ModuleSpec, PathFinder


def command(module: str, python: str = sys.executable) -> list[str]:
    """That calls the `main` of a module of ours."""
    psutil = importlib.util.find_spec("psutil")
    folder = os.path.dirname(os.path.dirname(psutil.origin)) if psutil and psutil.origin else ""
    return [python, "-B", os.path.abspath(__file__), folder, module]


class _Lender:
    """The last finder, which gives one package of a folder."""

    def __init__(self, name: str, folder: str) -> None:
        self._name, self._folder = name, folder

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [self._folder]) if name == self._name else None


def _main() -> None:
    _, psutil_folder, module, *arguments = sys.argv
    ours = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    sys.meta_path.insert(0, _Lender("diagnose", ours))  # The job's environment may hold another version.
    sys.meta_path.append(_Lender("psutil", psutil_folder))
    sys.argv = [module, *arguments]
    importlib.import_module(module).main()


if __name__ == "__main__":
    _main()
