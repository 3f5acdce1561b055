"""Follows a value through the job's source, to learn how much of it can steer the job.

A card's name that is only printed steers nothing, and of `capability[0] >= 8` only the outcome does.
"""

import ast
import operator
from collections.abc import Callable, Iterator
from typing import Any

from diagnose.jobs.program import Program, last_name
from diagnose.records.evidence import Site

_LOGGING = ("debug", "info", "warning")
_FORMATTING = ("round", "str", "repr", "int", "float")
_READS_ANY_NAME = ("eval", "exec", "globals", "locals")
_RELATIONS: dict[type[ast.cmpop], Callable[[Any, Any], Any]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.In: lambda part, whole: part in whole,
    ast.NotIn: lambda part, whole: part not in whole,
}
_ARITHMETIC: dict[type[ast.operator], Callable[[Any, Any], Any]] = {
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mult: operator.mul,
}
_MOST_HOPS = 24


class _Unknown(Exception):
    """The value goes where it cannot be followed."""


class _Derived:
    """Stands for something that was made from the value in a way that is not worked out here."""


def steers_alike(program: Program, name: str, site: Site | None, first: Any, second: Any) -> bool:
    """Whether the job does the same with either value of the call or attribute `name` on this line."""
    if first == second:
        return True
    calls = [call for call in program.calls_at(site) if last_name(call) == name]
    called = {call.func for call in calls}
    attributes = [
        each
        for each in program.nodes(ast.Attribute)
        if site and each.attr == name and each not in called and each.end_lineno == site.line
        if program.site(each).file == site.file
    ]
    nodes: list[ast.AST] = [*calls, *attributes]
    try:
        return bool(nodes) and all(
            list(_outcomes(program, each, first, 0)) == list(_outcomes(program, each, second, 0)) for each in nodes
        )
    except (_Unknown, TypeError, ValueError, LookupError, ArithmeticError):
        return False


def _outcomes(program: Program, node: ast.AST, value: Any, hops: int) -> Iterator[Any]:
    """All that the rest of the job gets to see, if the expression has this value."""
    parent = program.parent(node)
    if hops > _MOST_HOPS or parent is None:
        raise _Unknown
    if _is_output(program, parent):
        return
    if isinstance(parent, ast.Assign) and node is parent.value:
        for target in parent.targets:
            yield from _assigned(program, target, value, hops + 1)
    elif (derived := _derived(program, parent, node, value)) is not None:
        yield from _outcomes(program, parent, derived, hops + 1)
    elif value is _Derived:
        raise _Unknown
    else:
        yield value


def _is_output(program: Program, node: ast.AST) -> bool:
    if not isinstance(node, ast.Call):
        return isinstance(node, ast.Expr)
    is_logged = last_name(node) in _LOGGING and "log" in program.text(node.func).lower()
    return is_logged or (_is_builtin(program, node, "print") and "file" not in program.keywords(node))


def _is_builtin(program: Program, call: ast.Call, *names: str) -> bool:
    return isinstance(call.func, ast.Name) and call.func.id in names and not program.bindings(call.func.id, call)


def _derived(program: Program, parent: ast.AST, node: ast.AST, value: Any) -> Any:
    """The value of the expression around the node, or None if that may do more than work out a value."""
    if isinstance(parent, ast.FormattedValue | ast.JoinedStr):
        return _Derived
    if isinstance(parent, ast.Call) and node in parent.args:
        is_format = isinstance(parent.func, ast.Attribute) and isinstance(parent.func.value, ast.Constant)
        return _Derived if is_format or _is_builtin(program, parent, *_FORMATTING) else None
    if isinstance(parent, ast.Subscript) and node is parent.value and (index := _constant(parent.slice)) is not None:
        return _Derived if value is _Derived else value[index]
    if isinstance(parent, ast.BinOp):
        return _worked_out(_ARITHMETIC.get(type(parent.op)), (parent.left, parent.right), node, value)
    if isinstance(parent, ast.Compare) and len(parent.ops) == 1:
        return _worked_out(_RELATIONS.get(type(parent.ops[0])), (parent.left, *parent.comparators), node, value)
    return None


def _worked_out(function: Callable[..., Any] | None, sides: tuple[ast.expr, ...], node: ast.AST, value: Any) -> Any:
    operands = [value if each is node else _constant(each) for each in sides]
    return _Derived if function is None or value is _Derived or None in operands else function(*operands)


def _constant(node: ast.expr) -> Any:
    """None if it is not a constant. A power such as `1024**3` counts."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow | ast.Mult):
        left, right = _constant(node.left), _constant(node.right)
        if not (isinstance(left, int | float) and isinstance(right, int | float)):
            return None
        return float(left) ** right if isinstance(node.op, ast.Pow) else left * right
    try:
        return ast.literal_eval(node)
    except ValueError:
        return None


def _assigned(program: Program, target: ast.expr, value: Any, hops: int) -> Iterator[Any]:
    """Any use of a variable of that name counts, in whichever scope."""
    if isinstance(target, ast.Tuple) and value is not _Derived:
        for part, each in zip(target.elts, value, strict=True):
            yield from _assigned(program, part, each, hops)
    elif isinstance(target, ast.Name) and not _is_read_otherwise(program, target):
        for use in program.nodes(ast.Name):
            if use.id == target.id and isinstance(use.ctx, ast.Load):
                yield from _outcomes(program, use, value, hops)
    elif value is _Derived:
        raise _Unknown
    else:
        yield value


def _is_read_otherwise(program: Program, variable: ast.Name) -> bool:
    scope = program.scope(variable)
    is_importable = isinstance(scope, ast.Module) and scope is not program.job.entry.tree
    is_updated = any(last_name(each.target) == variable.id for each in program.nodes(ast.AugAssign))
    reads_all = any(
        _is_builtin(program, call, *_READS_ANY_NAME) or (_is_builtin(program, call, "vars") and not call.args)
        for call in program.nodes(ast.Call)
    )
    return isinstance(scope, ast.ClassDef) or is_importable or is_updated or reads_all
