"""Watches the job's `try` blocks. Work with a model that only ever raised there was not seen to finish."""

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from diagnose.jobs.magics import HOOK
from diagnose.jobs.model_work import MODEL_WORK, calls_any
from diagnose.jobs.program import last_name
from diagnose.records.evidence import Evidence, Site, Swallowed
from diagnose.rehearsal.core.bus import Events
from diagnose.rehearsal.core.code import JobCode
from diagnose.rehearsal.core.stops import quoted, users_frames
from diagnose.rehearsal.events import Attempt, Forward, JobEnds

_ORDINARY = (StopIteration, StopAsyncIteration)


class Attempts:
    def __init__(self, evidence: Evidence, code: JobCode, events: Events) -> None:
        self._evidence, self._code, self._events = evidence, code, events
        self._failures: dict[Site, Swallowed] = {}  # By their `try`, until the work is done after all.
        self._periodic: set[Site] = set()
        events.on(JobEnds, self._finish)

    @contextmanager
    def trying(self, file: str, line: int, has_model_work: bool) -> Iterator[None]:
        passes = self._events.count(Forward)
        try:
            with self._events.during(Attempt()):
                yield
        except _ORDINARY:
            raise
        except Exception as error:
            if has_model_work or self._events.count(Forward) > passes:
                self._note(Site(file, line), error)
            raise
        # A job may skip a bad batch, or retry. A turn that passes a periodic branch by does not make up for it.
        if self._events.count(Forward) > passes and Site(file, line) not in self._periodic:
            self._failures.pop(Site(file, line), None)

    @contextmanager
    def recovering(self, file: str, line: int) -> Iterator[None]:
        """A handler that runs a model is taken to do the work in another way."""
        passes = self._events.count(Forward)
        yield
        if self._events.count(Forward) > passes:
            self._failures.pop(Site(file, line), None)

    def _note(self, attempt: Site, error: Exception) -> None:
        stack = users_frames(self._code, error) or [attempt]
        if attempt not in self._failures:
            self._failures[attempt] = Swallowed(stack[-1], quoted(self._code, self._evidence, error), attempt)
        for branch in self._evidence.branches:
            if any(at.file == branch.site.file and branch.site.line <= at.line <= branch.last_line for at in stack):
                is_around = branch.site.file == attempt.file and branch.site.line < attempt.line <= branch.last_line
                if not is_around:
                    self._periodic.add(attempt)

    def _finish(self, _: JobEnds) -> None:
        if self._evidence.stop is None or self._evidence.stop.kind == "exit":
            self._evidence.swallowed = list(self._failures.values())


def _inside(body: list[ast.stmt], method: str, *arguments: str | int) -> list[ast.stmt]:
    attempts = ast.Attribute(ast.Name(HOOK, ast.Load()), "attempts", ast.Load())
    call = ast.Call(ast.Attribute(attempts, method, ast.Load()), list(map(ast.Constant, arguments)), [])
    return [ast.copy_location(ast.With([ast.withitem(call)], body), body[0])]


def _pauses(node: ast.AST) -> bool:
    """Other code runs while a generator or coroutine waits inside its block."""
    return any(isinstance(each, ast.Yield | ast.YieldFrom | ast.Await) for each in ast.walk(node))


def _catches(node: ast.AST) -> bool:
    if isinstance(node, ast.With):
        return any(last_name(each.context_expr) == "suppress" for each in node.items)
    return bool(getattr(node, "handlers", None))


def watch_attempts(tree: ast.Module, file: str) -> ast.Module:
    """Every line keeps its number."""
    blocks: list[Any] = [node for node in ast.walk(tree) if _catches(node)]
    for node in blocks:
        if not _pauses(node):
            node.body = _inside(node.body, "trying", file, node.lineno, calls_any(node.body, MODEL_WORK, tree))
            for handler in getattr(node, "handlers", ()):
                handler.body = _inside(handler.body, "recovering", file, node.lineno)
    return tree
