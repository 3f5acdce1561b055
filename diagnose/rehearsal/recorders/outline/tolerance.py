"""Lets the job go on after a statement fails.

Code for IPUs was written for transformers 4.29, so its data and metrics often fail on today's libraries. The size of
its model depends on neither.
"""

import ast
import builtins
import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NoReturn

import torch
import transformers

from diagnose.jobs.program import last_name
from diagnose.memory.ipu.records import Outline
from diagnose.records.evidence import Evidence, Stop
from diagnose.rehearsal.core import JobCode, stops
from diagnose.rehearsal.standins.absent import Absent, Missing
from diagnose.rehearsal.standins.ipu_config import Config

_HOOK = "__diagnose_passed_over__"
_PLACES_A_MODEL = re.compile(r"(Trainer|\bpipeline|to_pipelined|(training|inference)Model)\(")
_RUNS_A_MODEL = re.compile(rf"{_PLACES_A_MODEL.pattern}|(?i:trainer)\w*\.(train|evaluate|predict)\(")
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda, ast.comprehension)


def _in_own_scope(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    for child in () if isinstance(node, _SCOPES) else ast.iter_child_nodes(node):
        yield from _in_own_scope(child)


def _bound(statement: ast.stmt) -> Iterator[str]:
    for node in _in_own_scope(statement):
        if isinstance(node, ast.alias) and node.name != "*":
            yield node.asname or node.name.partition(".")[0]
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id


def _changed(statement: ast.stmt) -> Iterator[str]:
    """The variables whose objects it may change in place."""
    for node in _in_own_scope(statement):
        is_method = isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)
        if is_method or isinstance(getattr(node, "ctx", None), ast.Store):
            root = node.value.func if is_method else node  # type: ignore[attr-defined]
            if isinstance(root, ast.Attribute | ast.Subscript):
                while isinstance(root, ast.Attribute | ast.Subscript):
                    root = root.value
                yield last_name(root)


def _guarded(body: list[ast.stmt]) -> list[ast.stmt]:
    kept: list[ast.stmt] = []
    for statement in body:
        if isinstance(statement, ast.ImportFrom) and len(statement.names) > 1 and statement.module != "__future__":
            singles = (ast.ImportFrom(statement.module, [each], statement.level) for each in statement.names)
            kept += _guarded([ast.copy_location(each, statement) for each in singles])
        elif getattr(statement, "module", None) == "__future__" or isinstance(statement, ast.Global | ast.Nonlocal):
            kept.append(statement)
        elif isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant):
            kept.append(statement)  # A docstring has to stay ahead of `__future__`.
        else:
            kept.append(_guard(statement))
    return kept


def _guard(statement: ast.stmt) -> ast.stmt:
    text, is_function = ast.unparse(statement), isinstance(statement, ast.FunctionDef)
    runs_a_model = not is_function and bool(_RUNS_A_MODEL.search(text))
    targets = "".join(f"{name} = " for name in dict.fromkeys(_bound(statement)))
    handler = ast.parse(f"{targets}{_HOOK}({sorted(set(_changed(statement)))}, {runs_a_model})").body[0]
    for node in ast.walk(handler):
        ast.copy_location(node, statement)
    if isinstance(statement, ast.If):
        statement.body, statement.orelse = _guarded(statement.body), _guarded(statement.orelse)
    elif isinstance(statement, ast.With | ast.FunctionDef) and (not is_function or _PLACES_A_MODEL.search(text)):
        statement.body = _guarded(statement.body)
    catch = ast.ExceptHandler(ast.Name("Exception", ast.Load()), None, [handler])
    return ast.copy_location(ast.Try([statement], [catch], [], []), statement)


def guarded(tree: ast.Module) -> ast.Module:
    return ast.Module(_guarded(tree.body), [])


class Tolerance:
    def __init__(self, outline: Outline, evidence: Evidence, code: JobCode) -> None:
        self.outline, self._evidence, self._code = outline, evidence, code
        self._spoilt: list[tuple[Any, Stop]] = []
        setattr(builtins, _HOOK, self._pass_over)

    def require_intact(self, *things: Any) -> None:
        """A statement that failed may have been about to change one of them."""
        for spoilt, cause in self._spoilt:
            if any(spoilt is each for each in things):
                raise Missing(cause)

    def cause_of(self, error: BaseException) -> Stop | None:
        if isinstance(error, Missing):
            return error.cause
        stop = stops.describe(self._code, self._evidence, error)
        assert stop
        self.outline.passed_over.append(replace(stop, stack=stop.stack or self._code.stack()))
        return self.outline.passed_over[-1]

    def give_up(self, error: BaseException) -> NoReturn:
        """On sizing a model that the job runs."""
        if cause := self.cause_of(error):
            self.outline.unsized.append(cause)
        raise Missing(None)

    def _pass_over(self, changed: list[str], runs_a_model: bool) -> Absent:
        error, frame = sys.exc_info()[1], sys._getframe(1)
        assert error
        cause = self.cause_of(error)
        if cause is None:
            return Absent(None)
        if runs_a_model:
            self.outline.unsized.append(cause)
        for value in map((frame.f_globals | frame.f_locals).get, changed):
            if isinstance(value, torch.nn.Module | Config | transformers.TrainingArguments):
                self._spoilt.append((value, cause))
        return Absent(cause)
