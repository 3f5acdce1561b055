"""Spells the lazy form of an expression that reads or builds a whole list."""

import ast
import re

from diagnose.jobs.program import last_name, string_value

from ..source_code import receiver
from .rewrite import Rewrite

ON_DISK = "Keep the rows in a memory-mapped table on disk."
_MAKES_TENSORS = re.compile(r"torch\.(\w*[tT]ensor|from_numpy|stack)|return_tensors")


def open_file(code: Rewrite, text: ast.expr | None) -> str | None:
    """The file whose whole text this expression is."""
    text = receiver(text, "strip", "rstrip") or text
    if not isinstance(text, ast.Call):
        return None
    if (file := receiver(text, "read")) and not text.args:
        return code.program.text(file)
    if path := receiver(text, "read_text"):
        options = [f"encoding={code.program.text(each)}" for each in text.args[:1]]
        return f"{code.program.text(path)}.open({', '.join(options + list(map(code.program.text, text.keywords)))})"
    return None


def split_text(node: ast.AST | None) -> ast.expr | None:
    """The text that this call splits into lines."""
    by_lines = isinstance(node, ast.Call) and (
        string_value(node.args[0]) == "\n" if node.args else last_name(node) == "splitlines"
    )
    return receiver(node, "split", "splitlines") if by_lines else None


def line_by_line(code: Rewrite, file: str, near: ast.AST) -> str:
    quote = code.quote("x", near)[0]
    return f"(line.rstrip({quote}\\n{quote}) for line in {file})"


def streamed(code: Rewrite, node: ast.expr) -> str | None:
    """An expression that gives the same items as this list, one at a time."""
    program = code.program
    if isinstance(node, ast.ListComp):
        source, (start, end) = node.generators[0].iter, program.span(node)
        text, (before, after) = program.source(node).text, program.span(source)
        return f"({text[start + 1 : before]}{streamed(code, source) or text[before:after]}{text[after : end - 1]})"
    if isinstance(node, ast.Subscript) and program.text(node.slice) == ":":
        return program.text(node.value)
    if not isinstance(node, ast.Call):
        return None
    if (whole := receiver(node, "readlines", "tolist", "to_list")) and not node.args:
        return program.text(whole)
    if file := open_file(code, split_text(node)):
        return line_by_line(code, file, node)
    name, first = program.qualified(node.func) or last_name(node), next(iter(node.args), None)
    if first and name == "list":
        return streamed(code, first) or program.text(first)
    file = program.text(first) if first and name == "json.load" else open_file(code, first)
    return f"json_items({file})" if file and name in ("json.load", "json.loads") else None


def are_records(code: Rewrite, item: ast.expr) -> bool:
    """Whether each item is a dict, and so already a row of a table."""
    item = code.program.resolve(item)
    name = code.program.qualified(item.func) or last_name(item) if isinstance(item, ast.Call) else ""
    return isinstance(item, ast.Dict | ast.DictComp) or name in ("json.load", "json.loads", "csv.DictReader", "dict")


def tensor_format(code: Rewrite, made_by: ast.AST) -> str:
    """The suffix that makes a table give tensors, if the replaced code did."""
    return f".with_format({code.quote('torch', made_by)})" if _MAKES_TENSORS.search(ast.unparse(made_by)) else ""
