"""Reads from a loop's source where it keeps things, and whether it also lets go of them."""

import ast
from dataclasses import dataclass

from diagnose.jobs.program import Program, last_name
from diagnose.records.evidence import Site

_ADDS = ("append", "extend", "appendleft", "add")
_REMOVES = ("clear", "pop", "popleft", "popitem", "heappop", "heappushpop", "heapreplace")


@dataclass(frozen=True)
class Keeper:
    container: ast.expr
    value: ast.expr
    by_sum: bool = False


def loop_at(program: Program, site: Site | None) -> ast.For | ast.While | None:
    loops: list[ast.For | ast.While] = [*program.nodes(ast.For), *program.nodes(ast.While)]
    return next((each for each in loops if site and program.site(each) == site), None)


def keepers_in(loop: ast.AST) -> list[Keeper]:
    found = []
    for node in ast.walk(loop):
        match node:
            case ast.Call(func=ast.Attribute(attr=method, value=container), args=[value]) if method in _ADDS:
                found.append(Keeper(container, value))
            case ast.AugAssign(target=container, op=ast.Add(), value=value) if not isinstance(value, ast.Constant):
                found.append(Keeper(container, value, by_sum=True))
            case ast.Assign(targets=[ast.Subscript(value=container)], value=value):
                found.append(Keeper(container, value))
            case ast.Assign(targets=[container], value=ast.BinOp(left=left, op=ast.Add(), right=value)):
                if ast.unparse(left) == ast.unparse(container):
                    found.append(Keeper(container, value, by_sum=True))
    return sorted(found, key=lambda each: each.value.lineno)


def _is_a_number(value: ast.expr) -> bool:
    if isinstance(value, ast.BinOp):
        return _is_a_number(value.left) and _is_a_number(value.right)
    if isinstance(value, ast.Constant):
        return isinstance(value.value, int | float)
    if not isinstance(value, ast.Call):
        return False
    return last_name(value) in (("float", "int", "len") if isinstance(value.func, ast.Name) else ("item", "size"))


def _holders(loop: ast.AST, keeps_graph: bool) -> list[Keeper]:
    """Those that could hold much. A sum that starts again from a number holds at most an autograd graph."""
    resets = (each for each in ast.walk(loop) if isinstance(each, ast.Assign) and _is_a_number(each.value))
    sums = set() if keeps_graph else {last_name(target) for each in resets for target in each.targets}
    return [
        each
        for each in keepers_in(loop)
        if not (_is_a_number(each.value) or (each.by_sum and last_name(each.container) in sums))
    ]


def is_bounded(program: Program, loop: ast.For | ast.While, keeps_graph: bool) -> bool:
    """A few turns cannot show a window of the last hundred, or a list that is emptied when it is long enough."""
    keepers = _holders(loop, keeps_graph)
    names = {last_name(each.container) for each in keepers}
    if any(
        isinstance(made := program.resolve(each.container), ast.Call) and program.argument(made, "maxlen")
        for each in keepers
    ):
        return True
    for branch in (node for node in ast.walk(loop) if isinstance(node, ast.If)):
        for node in ast.walk(branch):
            match node:
                case ast.Call(func=ast.Attribute(attr=method, value=container)) if method in _REMOVES:
                    if names & {last_name(container), *map(last_name, node.args)}:
                        return True
                case ast.Name(ctx=ast.Store()) if node.id in names and not isinstance(
                    program.parent(node), ast.AugAssign
                ):
                    return True
                case ast.Subscript(ctx=ast.Del(), value=container) if last_name(container) in names:
                    return True
    return False
