"""Sorts the strings of a source into the wording of its messages, its settings, and data that is written into it."""

import ast
import re
from collections.abc import Iterator

from diagnose.jobs.program import last_name
from diagnose.jobs.source import Source

_SAYS = re.compile(r"print|exit|write|log|error|warn|warning|info|critical|exception|\w+Error|\w*Exception")
_MESSAGE = re.compile(r"(?i)\w*(msg|message|error|err)")
_MAKES_A_TABLE = ("from_dict", "from_list", "from_records", "DataFrame", "table")


def strings(node: ast.AST) -> Iterator[ast.Constant]:
    return (each for each in ast.walk(node) if isinstance(each, ast.Constant) and isinstance(each.value, str))


def identifiers(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        for field in ("id", "attr", "arg", "name", "module"):
            if isinstance(name := getattr(node, field, None), str):
                yield from name.split(".")


def _is_message(node: ast.AST) -> bool:
    match node:
        case ast.Call(func=function):
            return _SAYS.fullmatch(last_name(function)) is not None
        case ast.Assign(targets=[ast.Name(id=name)], value=ast.Constant() | ast.JoinedStr() | ast.BinOp()):
            return _MESSAGE.fullmatch(name) is not None
    return isinstance(node, ast.Raise | ast.Assert)


def messages(tree: ast.AST) -> set[ast.Constant]:
    return {each for node in ast.walk(tree) if _is_message(node) for each in strings(node)}


def _members(node: ast.AST) -> list[ast.expr]:
    match node:
        case ast.List(elts=members) | ast.Tuple(elts=members) | ast.Set(elts=members) | ast.Dict(values=members):
            return members
        case ast.ListComp(elt=member) | ast.GeneratorExp(elt=member):
            return [member]
    return []


def _written_out(member: ast.expr) -> Iterator[ast.Constant]:
    match member:
        case ast.Constant(value=str()):
            yield member
        case ast.JoinedStr(values=parts):
            yield from (each for part in parts for each in _written_out(part))
        case ast.BinOp(left=one, right=other) | ast.IfExp(body=one, orelse=other):
            yield from _written_out(one)
            yield from _written_out(other)


def _collected(tree: ast.AST) -> Iterator[ast.Constant]:
    return (each for node in ast.walk(tree) for member in _members(node) for each in _written_out(member))


def inline_data(tree: ast.AST) -> set[ast.Constant]:
    """Texts of several words in a list or dict, and any text among the values of a table."""
    data = {each for each in _collected(tree) if len(str(each.value).split()) > 1}
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        if last_name(call.func) in _MAKES_A_TABLE and call.args:
            data.update(_collected(call.args[0]))
    return data - messages(tree)


def settings(tree: ast.AST) -> set[str]:
    """Single words, such as names and paths. One in a list counts only as an argument, since others may be labels."""
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    given = (each for call in calls for each in (*call.args, *(keyword.value for keyword in call.keywords)))
    listed = set(_collected(tree)) - {member for each in given for member in _members(each)}
    words = (str(each.value) for each in set(strings(tree)) - listed - inline_data(tree))
    return {each for each in words if len(each.split()) == 1}


def data_as_written(source: Source) -> Iterator[str]:
    """Line by line, with the quotes."""
    lines = [line.encode(errors="replace") for line in source.lines]  # Columns count bytes.
    for node in inline_data(source.tree):
        parts = lines[node.lineno - 1 : node.end_lineno]
        start, end = node.col_offset, node.end_col_offset
        parts = [parts[0][start:], *parts[1:-1], parts[-1][:end]] if parts[1:] else [parts[0][start:end]]
        yield from (text for part in parts if re.search(r"\w", text := part.decode(errors="ignore").strip()))
