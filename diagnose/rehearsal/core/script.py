"""Executes the job's code as `python script.py`, `python -m module` or a notebook kernel would."""

import __future__

import ast
import asyncio
import base64
import builtins
import importlib
import inspect
import linecache
import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from unittest.mock import MagicMock

from diagnose.jobs.kernel import Kernel
from diagnose.jobs.magics import HOOK, LAZY_ANNOTATIONS, parse
from diagnose.jobs.source import split_lines
from diagnose.records.evidence import Evidence
from diagnose.rehearsal.core.attempts import Attempts, watch_attempts
from diagnose.rehearsal.core.bus import Events
from diagnose.rehearsal.core.code import JobCode
from diagnose.rehearsal.core.errors import Unavailable
from diagnose.rehearsal.core.loops import Instrumenter, Loops, mark_statements
from diagnose.rehearsal.core.programs import note_program
from diagnose.rehearsal.modes import Mode
from diagnose.rehearsal.protocol import Request

_KEPT = sys.stdlib_module_names | {"diagnose", "__main__"}


class Script(Kernel):
    """Its instrumented code and its masked magics call back here."""

    def __init__(self, request: Request, mode: Mode, evidence: Evidence, code: JobCode, events: Events) -> None:
        self.attempts = Attempts(evidence, code, events)
        # A recorder may put its own in the place of these two.
        self.loops = Loops(mode, evidence, events)
        self.rewrite: Callable[[ast.Module], ast.Module] = lambda tree: tree
        self._request, self._evidence, self._code, self._shadow = request, evidence, code, code.files.shadow

    def magic(self, line: str, assigned: bool) -> list[str]:
        if line.startswith(("!", "%run ")):
            note_program(self._code, self._evidence, line.lstrip("!%"))
        return super().magic(line, assigned)

    def cell_magic(self, header: str, body: str) -> None:
        if header.startswith(("bash", "sh")):
            note_program(self._code, self._evidence, body)
        super().cell_magic(header, body)

    def skip(self, command: str, gives_values: bool) -> None:
        self._evidence.withhold(f"the notebook command {command}")
        self._evidence.faked_output |= gives_values

    def damaged_cell(self, number: int, text: str) -> None:
        raise Unavailable(f"cell {number} is not valid Python")

    def _compile(self, file: str, flags: int = 0) -> CodeType:
        text, filename = self._request.code[file], self._shadow.mirrored(file)
        linecache.cache[filename] = (len(text), None, split_lines(text), filename)
        tree = parse(text)
        if self.loops.marks_statements:
            mark_statements(tree, file)
        tree = self.rewrite(Instrumenter(self._code, file).visit(watch_attempts(tree, file)))
        compiled: CodeType = compile(ast.fix_missing_locations(tree), filename, "exec", flags, dont_inherit=True)
        return compiled

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        """The user's modules are imported from the request, which holds their patched text."""
        if not any(name.rpartition(".")[2] in file for file in self._request.code):
            return None
        spec = PathFinder.find_spec(name, path)
        file, compile_file = self._shadow.real(spec.origin or "") if spec else "", self._compile
        if spec is None or file not in self._request.code:
            return None

        class Loader(SourceFileLoader):
            def get_code(self, fullname: str) -> CodeType:
                return compile_file(file)

        spec.loader = Loader(name, spec.origin or file)
        return spec

    def _place_patched_files(self) -> None:
        shadow = self._shadow
        for file, content in self._request.files.items():
            with shadow.unguarded():
                if Path(file).read_bytes() != (raw := base64.b64decode(content)):
                    Path(shadow.prepare_content(shadow.mirrored(file), keep=False)).write_bytes(raw)

    def execute(self) -> None:
        request = self._request
        self._place_patched_files()
        main = ModuleType("__main__")
        main.__file__ = self._shadow.mirrored(request.entry)
        setattr(builtins, HOOK, self)
        if request.interactive:
            vars(main).update(display=print, get_ipython=MagicMock())
        folders = list(map(self._shadow.mirrored, request.search_path)) or [os.path.dirname(main.__file__)]
        for folder in filter(os.path.isdir, folders):
            _forget_libraries_hidden_by(folder)
        sys.meta_path.insert(0, self)
        sys.path[:0] = folders
        sys.argv = [main.__file__, *request.arguments]
        if request.module:
            main.__spec__ = spec_from_file_location(request.module, main.__file__)
            main.__package__ = request.module.rpartition(".")[0]
            if main.__package__:
                importlib.import_module(main.__package__)
        sys.modules["__main__"] = main
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT if request.interactive else 0
        if LAZY_ANNOTATIONS in request.code[request.entry]:
            flags |= __future__.annotations.compiler_flag
        outcome = eval(self._compile(request.entry, flags), vars(main))
        if inspect.iscoroutine(outcome):
            asyncio.run(outcome)


def _forget_libraries_hidden_by(folder: str) -> None:
    """The user's own `evaluate.py` or `regex.py` wins over a library that we imported ahead of them."""
    for name in os.listdir(folder):
        stem = name.removesuffix(".py")
        if stem not in _KEPT and (stem != name or os.path.isfile(f"{folder}/{name}/__init__.py")):
            sys.modules.pop(stem, None)
