"""Remedies for expressions that make a list of every row: they are streamed, or written to a table on disk."""

import ast
from collections.abc import Iterator

from diagnose.fixes.lazy_code import lazy_column
from diagnose.jobs.program import last_name, string_value

from ..source_code import receiver
from .rewrite import Remedy, Rewrite, is_tokenizing
from .streams import ON_DISK, are_records, line_by_line, open_file, split_text, streamed, tensor_format

_ONE_AT_A_TIME = "Go through the rows one at a time."
_READ_ONCE = ("sum", "max", "min", "any", "all", "Counter", "set", "enumerate", "tqdm")
_LAZY_MAKERS = ("DataLoader", "load_dataset", "load_from_disk")
_LAZY_METHODS = ("map", "filter", "shuffle", "select", "with_transform", "with_format")


def _stored(code: Rewrite, items: str, value: ast.expr, target: ast.expr) -> str:
    item = value.elt if isinstance(value, ast.ListComp) else value
    item = item.args[0] if isinstance(item, ast.Call) and last_name(item) == "list" and item.args else item
    if are_records(code, item) and not code.is_sliced(target):
        code.tables.add(last_name(target))
        return f"on_disk({_bare(items)}){tensor_format(code, value)}"
    key = code.quote("item", value)
    wrapped = "dict(item)" if is_tokenizing(item) else "item"
    return lazy_column(f"on_disk({{{key}: {wrapped}}} for item in {items}){tensor_format(code, value)}", key)


def _bare(items: str) -> str:
    """A generator needs no parentheses of its own as a call's only argument."""
    return items[1:-1] if isinstance(ast.parse(f"({items})", mode="eval").body, ast.GeneratorExp) else items


def _is_lazy_already(code: Rewrite, value: ast.expr) -> bool:
    """A data set, its column or a loader, copied into a list."""
    source = value.args[0] if isinstance(value, ast.Call) and last_name(value) == "list" and value.args else None
    source = source or receiver(value, "to_list") or (value.value if isinstance(value, ast.Subscript) else None)
    made = code.program.resolve(source) if source else None
    if isinstance(made, ast.Subscript):
        return string_value(made.slice) is not None
    if not isinstance(made, ast.Call):
        return False
    return last_name(made) in _LAZY_MAKERS or receiver(made, *_LAZY_METHODS) is not None


def whole_lists(code: Rewrite) -> Iterator[Remedy]:
    program, editor = code.program, code.editor
    for node in code.blamed(ast.expr):
        parent = program.parent(node)
        if isinstance(parent, ast.Assign) and (file := open_file(code, node)):
            yield from _text_split_later(code, parent, file)
        if (items := streamed(code, node)) is None:
            continue
        if isinstance(parent, ast.Assign | ast.AnnAssign | ast.Return):
            target = parent.targets[0] if isinstance(parent, ast.Assign) else getattr(parent, "target", node)
            if _is_lazy_already(code, node):
                yield Remedy(_ONE_AT_A_TIME, editor.replace(node, items))
            else:
                yield Remedy(ON_DISK, editor.replace(node, _stored(code, items, node, target)))
        elif isinstance(parent, ast.Call) and last_name(parent) == "len":
            yield Remedy(_ONE_AT_A_TIME, editor.replace(parent, f"sum(1 for _ in {items})"))
        elif getattr(parent, "iter", None) is node or (parent and last_name(parent) in _READ_ONCE):
            yield Remedy(_ONE_AT_A_TIME, editor.replace(node, items))


def _text_split_later(code: Rewrite, assignment: ast.Assign, file: str) -> Iterator[Remedy]:
    program, target = code.program, assignment.targets[0]
    splits = [program.parent(program.parent(use) or use) for use in program.uses(target)]
    if splits and all(map(split_text, splits)):
        edits = code.editor.replace(
            assignment.value, _stored(code, line_by_line(code, file, target), assignment.value, target)
        )
        rest = [
            edit
            for split in splits
            if isinstance(split, ast.Call)
            for edit in code.editor.replace(split, last_name(target))
        ]
        yield Remedy(ON_DISK, edits + rest)
