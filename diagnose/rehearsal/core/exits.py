"""Works out whether a loop's `break` or `return` will end it early, from what their conditions read in its turns."""

import ast
import itertools
import math
from collections.abc import Iterator
from types import FrameType
from typing import Any

from diagnose.jobs.magics import parse
from diagnose.records.evidence import Site
from diagnose.rehearsal.core.code import JobCode

Condition = tuple[ast.expr, bool]  # A test, and the outcome that leads to the exit.

NEVER = math.inf
_READS = (ast.Name, ast.Attribute, ast.Subscript)
_PLAIN = (*_READS, ast.Constant, ast.Compare, ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Tuple)
_SETTINGS = (bool, int, float, str, type(None))
_IN_A_HEALTHY_RUN = {"isnan": False, "isinf": False, "isfinite": True}
_UNKNOWN = object()


def _paths(node: ast.AST, conditions: list[Condition]) -> Iterator[list[Condition]]:
    """For each exit, the conditions around it. That of an inner loop counts too, since it changes what a turn does."""
    if isinstance(node, ast.Break | ast.Return):
        yield conditions
    elif isinstance(node, ast.If):
        for block, outcome in ((node.body, True), (node.orelse, False)):
            for statement in block:
                yield from _paths(statement, [*conditions, (node.test, outcome)])
    elif not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        for child in ast.iter_child_nodes(node):
            yield from _paths(child, conditions)


class _Changes:
    """What may change while a loop runs. An early stopper's flag is steady for a few turns too."""

    def __init__(self, loop: ast.AST, module: ast.Module) -> None:
        stores = (each for each in ast.walk(loop) if isinstance(each, _READS) and not isinstance(each.ctx, ast.Load))
        callees = [each.func for each in ast.walk(loop) if isinstance(each, ast.Call)]
        self._assigned = set(map(ast.unparse, stores))
        self._called = {ast.unparse(each.value if isinstance(each, ast.Attribute) else each) for each in callees}
        self._fields: set[str] = set()  # Those that other functions set.
        for node in ast.walk(module):
            if isinstance(node, ast.Global | ast.Nonlocal):
                self._assigned.update(node.names)
            elif isinstance(node, ast.FunctionDef) and node.name != "__init__" and loop not in ast.walk(node):
                fields = (each for each in ast.walk(node) if isinstance(each, ast.Attribute))
                self._fields.update(each.attr for each in fields if isinstance(each.ctx, ast.Store))

    def reach(self, node: ast.AST) -> bool:
        if not isinstance(node, _READS):
            return any(map(self.reach, ast.iter_child_nodes(node)))
        is_assigned = any(ast.unparse(each) in self._assigned for each in ast.walk(node) if isinstance(each, _READS))
        holder = node if isinstance(node, ast.Name) else node.value
        return is_assigned or ast.unparse(holder) in self._called or getattr(node, "attr", None) in self._fields


def _value(node: ast.expr, frame: FrameType) -> Any:
    """Only of an expression that calls nothing, and reads nothing but plain values."""
    if not all(isinstance(each, _PLAIN) for each in ast.walk(node) if isinstance(each, ast.expr)):
        return _UNKNOWN
    if not isinstance(node, _READS):
        parts = (each for each in ast.iter_child_nodes(node) if isinstance(each, _READS))
        if any(_value(each, frame) is _UNKNOWN for each in parts):
            return _UNKNOWN
    try:
        value = eval(compile(ast.Expression(node), "<exit>", "eval"), frame.f_globals, frame.f_locals)
    except Exception:
        return _UNKNOWN
    return value if isinstance(value, _SETTINGS) else _UNKNOWN


def _leaves(test: ast.expr) -> Iterator[ast.expr]:
    if isinstance(test, ast.BoolOp):
        for value in test.values:
            yield from _leaves(value)
    elif isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        yield from _leaves(test.operand)
    else:
        yield from (test, test.left, *test.comparators) if isinstance(test, ast.Compare) else [test]


class Exits:
    def __init__(self, loop: ast.AST | None = None, module: ast.Module | None = None) -> None:
        self._paths = list(_paths(loop, [])) if loop else []
        self._changes = _Changes(loop, module) if loop and module else None
        self._seen: dict[ast.expr, list[Any]] = {
            leaf: [] for path in self._paths for test, _ in path for leaf in _leaves(test)
        }

    @classmethod
    def of(cls, code: JobCode, site: Site | None) -> "Exits":
        if site is None or site not in code.loops_with_exit:
            return cls()
        module = parse(code.files.texts[site.file])
        loops = (each for each in ast.walk(module) if isinstance(each, ast.For | ast.While))
        return cls(next(each for each in loops if each.lineno == site.line), module)

    def look(self, frame: FrameType) -> None:
        """After each turn, at the frame that runs the loop."""
        for leaf, values in self._seen.items():
            values.append(_value(leaf, frame))

    @property
    def turns_left(self) -> float | None:
        """Until an exit is taken: `NEVER`, a number, or None if that depends on what is yet to come."""
        return _first([_last([self._until(*condition) for condition in path] or [None]) for path in self._paths])

    def _until(self, test: ast.expr, outcome: bool) -> float | None:
        if isinstance(test, ast.BoolOp):
            waits = [self._until(value, outcome) for value in test.values]
            return _last(waits) if isinstance(test.op, ast.And) == outcome else _first(waits)
        if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            return self._until(test.operand, not outcome)
        values = self._seen[test]
        if len(set(values)) == 1 and _UNKNOWN not in values and self._changes and not self._changes.reach(test):
            return 0 if bool(values[0]) == outcome else NEVER
        if isinstance(test, ast.Compare) and len(test.ops) == 1:
            return _until_they_meet(self._seen[test.left], self._seen[test.comparators[0]])
        called = (each.func for each in ast.walk(test) if isinstance(each, ast.Call))
        healthy = {_IN_A_HEALTHY_RUN.get(ast.unparse(each).rpartition(".")[2]) for each in called}
        return NEVER if (not outcome) in healthy else None


def _until_they_meet(left: list[Any], right: list[Any]) -> float | None:
    """For a counter and its limit."""
    if len(left) < 3 or not all(type(each) is int for each in (*left, *right)):
        return None
    gaps = [one - other for one, other in zip(left, right, strict=True)]
    steps = {after - before for before, after in itertools.pairwise(gaps)}
    step = steps.pop()
    return math.ceil(-gaps[-1] / step) if step and not steps and gaps[-1] * step <= 0 else None


def _first(waits: list[float | None]) -> float | None:
    known = [each for each in waits if each is not None]
    return min(known, default=NEVER) if len(known) == len(waits) else None


def _last(waits: list[float | None]) -> float | None:
    known = [each for each in waits if each is not None]
    return NEVER if NEVER in known else max(known) if len(known) == len(waits) else None
