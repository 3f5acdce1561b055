"""Remedies for lists that hold every row: they are streamed, or written to a table on disk."""

import ast
import re
import textwrap
from collections.abc import Iterator

from diagnose.fixes.lazy_code import lazy_column
from diagnose.jobs.program import last_name, string_value
from diagnose.jobs.source import Edit

from ..source_code import receiver
from .rewrite import Remedy, Rewrite, is_tokenizing

_ON_DISK = "Keep the rows in a memory-mapped table on disk."
_ONE_AT_A_TIME = "Go through the rows one at a time."
_READ_ONCE = ("sum", "max", "min", "any", "all", "Counter", "set", "enumerate", "tqdm")
_LAZY_MAKERS = ("DataLoader", "load_dataset", "load_from_disk")
_LAZY_METHODS = ("map", "filter", "shuffle", "select", "with_transform", "with_format")
_MAKES_TENSORS = re.compile(r"torch\.(\w*[tT]ensor|from_numpy|stack)|return_tensors")


def open_file(code: Rewrite, text: ast.expr | None) -> str | None:
    """The file whose whole text this expression is."""
    text = receiver(text, "strip", "rstrip") or text if text else None
    if not isinstance(text, ast.Call):
        return None
    if (file := receiver(text, "read")) and not text.args:
        return code.program.text(file)
    if path := receiver(text, "read_text"):
        options = [f"encoding={code.program.text(each)}" for each in text.args[:1]]
        return f"{code.program.text(path)}.open({', '.join(options + list(map(code.program.text, text.keywords)))})"
    return None


def _split_text(node: ast.AST | None) -> ast.expr | None:
    by_lines = isinstance(node, ast.Call) and (
        string_value(node.args[0]) == "\n" if node.args else last_name(node) == "splitlines"
    )
    return receiver(node, "split", "splitlines") if node and by_lines else None


def _lines(code: Rewrite, file: str, near: ast.AST) -> str:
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
    if file := open_file(code, _split_text(node)):
        return _lines(code, file, node)
    name, first = program.qualified(node.func) or last_name(node), next(iter(node.args), None)
    if first and name == "list":
        return streamed(code, first) or program.text(first)
    file = program.text(first) if first and name == "json.load" else open_file(code, first)
    return f"json_items({file})" if file and name in ("json.load", "json.loads") else None


def _are_records(code: Rewrite, item: ast.expr) -> bool:
    item = code.program.resolve(item)
    name = code.program.qualified(item.func) or last_name(item) if isinstance(item, ast.Call) else ""
    return isinstance(item, ast.Dict | ast.DictComp) or name in ("json.load", "json.loads", "csv.DictReader", "dict")


def _formatted(code: Rewrite, made_by: ast.AST) -> str:
    return f".with_format({code.quote('torch', made_by)})" if _MAKES_TENSORS.search(ast.unparse(made_by)) else ""


def _stored(code: Rewrite, items: str, value: ast.expr, target: ast.expr) -> str:
    item = value.elt if isinstance(value, ast.ListComp) else value
    item = item.args[0] if isinstance(item, ast.Call) and last_name(item) == "list" and item.args else item
    if _are_records(code, item) and not code.is_sliced(target):
        code.tables.add(last_name(target))
        return f"on_disk({_bare(items)}){_formatted(code, value)}"
    key = code.quote("item", value)
    wrapped = "dict(item)" if is_tokenizing(item) else "item"
    return lazy_column(f"on_disk({{{key}: {wrapped}}} for item in {items}){_formatted(code, value)}", key)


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
                yield Remedy(_ON_DISK, editor.replace(node, _stored(code, items, node, target)))
        elif isinstance(parent, ast.Call) and last_name(parent) == "len":
            yield Remedy(_ONE_AT_A_TIME, editor.replace(parent, f"sum(1 for _ in {items})"))
        elif getattr(parent, "iter", None) is node or (parent and last_name(parent) in _READ_ONCE):
            yield Remedy(_ONE_AT_A_TIME, editor.replace(node, items))


def _text_split_later(code: Rewrite, assignment: ast.Assign, file: str) -> Iterator[Remedy]:
    program, target = code.program, assignment.targets[0]
    splits = [program.parent(program.parent(use) or use) for use in program.uses(target)]
    if splits and all(map(_split_text, splits)):
        edits = code.editor.replace(
            assignment.value, _stored(code, _lines(code, file, target), assignment.value, target)
        )
        rest = [
            edit
            for split in splits
            if isinstance(split, ast.Call)
            for edit in code.editor.replace(split, last_name(target))
        ]
        yield Remedy(_ON_DISK, edits + rest)


def _appends(loop: ast.For) -> list[tuple[ast.Expr, ast.expr, ast.expr]]:
    """Each statement, its list and its item."""
    return [
        (node, held, node.value.args[0])
        for node in sorted(
            (each for each in ast.walk(loop) if isinstance(each, ast.Expr)), key=lambda each: each.lineno
        )
        if (held := receiver(node.value, "append")) and isinstance(node.value, ast.Call) and len(node.value.args) == 1
    ]


def _runs_a_model(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and re.search("backward|generate|model", last_name(node)) is not None


def filling_loops(code: Rewrite) -> Iterator[Remedy]:
    """The loop becomes a generator, and each list that it filled a column."""
    program = code.program
    loops = []
    for statement in code.statements:
        scope = program.scope(statement)
        around = [each for each in (statement, *program.ancestors(statement)) if isinstance(each, ast.For)]
        loops += [each for each in around if program.scope(each) is scope][-1:]
    for loop in dict.fromkeys(loops):
        made_inside = {last_name(each) for each in ast.walk(loop) if isinstance(getattr(each, "ctx", None), ast.Store)}
        appends = [each for each in _appends(loop) if last_name(each[1]) not in made_inside]
        names = [last_name(held) for _, held, _ in appends]
        in_one_block = len({program.parent(statement) for statement, _, _ in appends}) == 1
        leaves = any(isinstance(each, ast.Return | ast.Yield) or _runs_a_model(each) for each in ast.walk(loop))
        if in_one_block and all(names) and len(set(names)) == len(names) and not leaves:
            yield Remedy(_ON_DISK, _as_generator(code, loop, appends))


def _as_generator(code: Rewrite, loop: ast.For, appends: list[tuple[ast.Expr, ast.expr, ast.expr]]) -> list[Edit]:
    program, (last, held, item) = code.program, appends[-1]
    source, (start, end) = program.source(loop), program.span(loop)
    indent = source.text[source.line_starts[loop.lineno - 1] : start]
    if indent.strip() or re.search("\"\"\"|'''", source.text[start:end]):
        return []
    keys = [code.quote(last_name(each), loop) for _, each, _ in appends]
    replaced = {}
    for (statement, _, value), key in zip(appends, keys, strict=True):
        text = program.text(value)
        replaced[program.span(statement)] = key, f"dict({text})" if is_tokenizing(program.resolve(value)) else text
    made = f"on_disk(rows_for_{last_name(held)}()){_formatted(code, loop)}"
    if len(appends) == 1 and _are_records(code, item) and not code.is_sliced(held):
        code.tables.add(last_name(held))
        changes, results = {program.span(last): f"yield {program.text(item)}"}, [f"{program.text(held)} = {made}"]
    else:
        *earlier, final = replaced
        entries = [f"{replaced[span][0]}: next_{number}" for number, span in enumerate(earlier, 1)]
        changes = {span: f"next_{number} = {replaced[span][1]}" for number, span in enumerate(earlier, 1)}
        changes[final] = f"yield {{{', '.join([*entries, ': '.join(replaced[final])])}}}"
        columns = [f"{program.text(each)} = stored[{key}]" for (_, each, _), key in zip(appends, keys, strict=True)]
        results = [f"stored = {made}", *columns] if earlier else [f"{program.text(held)} = {made}[{keys[0]}]"]
    if items := streamed(code, loop.iter):
        changes[program.span(loop.iter)] = items
    body = source.text[start:end]
    for (first, after), change in sorted(changes.items(), reverse=True):
        body = body[: first - start] + change + body[after - start :]
    step = "\t" if "\t" in source.text[start:end] else "    "
    lines = [f"def rows_for_{last_name(held)}():\n{textwrap.indent(indent + body, step)}\n", *results]
    return code.editor.replace(loop, f"\n{indent}".join(lines))
