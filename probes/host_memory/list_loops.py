"""The remedy for a loop that appends every row to lists: it becomes a generator that fills a table on disk."""

import ast
import re
import textwrap
from collections.abc import Iterator

from diagnose.jobs.program import last_name
from diagnose.jobs.source import Edit

from ..source_code import receiver
from .rewrite import Remedy, Rewrite, is_tokenizing
from .streams import ON_DISK, are_records, streamed, tensor_format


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
            yield Remedy(ON_DISK, _as_generator(code, loop, appends))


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
    made = f"on_disk(rows_for_{last_name(held)}()){tensor_format(code, loop)}"
    if len(appends) == 1 and are_records(code, item) and not code.is_sliced(held):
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
