"""Executes the job's code as `python script.py` or a notebook kernel would."""

import __future__

import ast
import asyncio
import base64
import builtins
import inspect
import linecache
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from unittest.mock import MagicMock

from diagnose.jobs.kernel import Kernel
from diagnose.jobs.magics import HOOK, LAZY_ANNOTATIONS, parse
from diagnose.jobs.source import split_lines
from diagnose.rehearsal.attempts import Attempts, watch_attempts
from diagnose.rehearsal.loops import Instrumenter, Loops, mark_statements
from diagnose.rehearsal.programs import note_program
from diagnose.rehearsal.stage import Stage
from diagnose.rehearsal.stops import Unavailable


class Hook(Kernel):
    """What instrumented code and masked magics call."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self.attempts = stage.shared(Attempts)
        self.loops = stage.shared(stage.loops or Loops)

    def magic(self, line: str, assigned: bool) -> list[str]:
        if line.startswith(("!", "%run ")):
            note_program(self._stage, line.lstrip("!%"))
        return super().magic(line, assigned)

    def cell_magic(self, header: str, body: str) -> None:
        if header.startswith(("bash", "sh")):
            note_program(self._stage, body)
        super().cell_magic(header, body)

    def skip(self, command: str, gives_values: bool) -> None:
        self._stage.withhold(f"the notebook command {command}")
        self._stage.evidence.faked_output |= gives_values

    def damaged_cell(self, number: int, text: str) -> None:
        raise Unavailable(f"cell {number} is not valid Python")


def _compile(stage: Stage, file: str, flags: int = 0) -> CodeType:
    code, filename = stage.request.code[file], stage.shadow.mirrored(file)
    linecache.cache[filename] = (len(code), None, split_lines(code), filename)
    tree = parse(code)
    if stage.samples:
        mark_statements(tree, file)
    tree = ast.fix_missing_locations(stage.rewrite(Instrumenter(stage, file).visit(watch_attempts(tree, file))))
    compiled: CodeType = compile(tree, filename, "exec", flags, dont_inherit=True)
    return compiled


class _OwnModules:
    """Imports the user's modules from the request, which holds their patched text."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        stage = self._stage
        if not any(name.rpartition(".")[2] in file for file in stage.request.code):
            return None
        spec = PathFinder.find_spec(name, path)
        file = stage.shadow.real(spec.origin or "") if spec else ""
        if spec is None or file not in stage.request.code:
            return None

        class Loader(SourceFileLoader):
            def get_code(self, fullname: str) -> CodeType:
                return _compile(stage, file)

        spec.loader = Loader(name, spec.origin or file)
        return spec


def _place_patched_files(stage: Stage) -> None:
    for file, content in stage.request.files.items():
        with stage.shadow.unguarded():
            if Path(file).read_bytes() != (raw := base64.b64decode(content)):
                Path(stage.shadow.prepare_content(stage.shadow.mirrored(file), keep=False)).write_bytes(raw)


def execute(stage: Stage) -> None:
    request = stage.request
    _place_patched_files(stage)
    main = ModuleType("__main__")
    main.__file__ = stage.shadow.mirrored(request.entry)
    setattr(builtins, HOOK, Hook(stage))
    if request.interactive:
        vars(main).update(display=print, get_ipython=MagicMock())
    folder = os.path.dirname(main.__file__)
    for name in os.listdir(folder):
        # The user's own `evaluate.py` or `regex.py` wins over a library that we imported ahead of them.
        stem = name.removesuffix(".py")
        if stem not in sys.stdlib_module_names and (stem != name or os.path.isfile(f"{folder}/{name}/__init__.py")):
            sys.modules.pop(stem, None)
    sys.meta_path.insert(0, _OwnModules(stage))
    sys.path.insert(0, folder)
    sys.argv = [main.__file__, *request.arguments]
    sys.modules["__main__"] = main
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT if request.interactive else 0
    if LAZY_ANNOTATIONS in request.code[request.entry]:
        flags |= __future__.annotations.compiler_flag
    code = _compile(stage, request.entry, flags)
    outcome = eval(code, vars(main))
    if inspect.iscoroutine(outcome):
        asyncio.run(outcome)
