"""Remedies that put a limit on a batch, a buffer or a cache."""

import ast
from collections.abc import Iterator

from diagnose.jobs.program import last_name
from diagnose.memory.host.bounds import number_in

from .rewrite import Remedy, Rewrite

_BATCH = 1000
_BUFFER = 10_000
_CACHE = 1024


def _exceeds(code: Rewrite, value: ast.expr | None, limit: int) -> bool:
    """`None`, -1 and `len(data)` all mean everything."""
    return value is not None and not 0 < (number_in(code.program.origin(value)) or 0) <= limit


def batches(code: Rewrite) -> Iterator[Remedy]:
    for call in code.calls("map", "filter"):
        for name in ("batch_size", "writer_batch_size"):
            if _exceeds(code, code.program.argument(call, name), _BATCH):
                edits = code.editor.set_keyword(call, name, _BATCH)
                yield Remedy(f"Work on {_BATCH:,} rows at a time.", edits, code.program.site(call))
    for call in code.blamed(ast.Call):
        kept = code.program.keywords(call).get("keep_in_memory")
        if kept and getattr(code.program.origin(kept.value), "value", True):
            yield Remedy("Leave the table on disk, memory-mapped.", code.editor.remove(kept), code.program.site(call))


def shuffle_buffers(code: Rewrite) -> Iterator[Remedy]:
    """A buffer fills where the stream is read, which is seldom the line that sizes it."""
    for call in code.program.calls("shuffle"):
        size = code.program.argument(call, "buffer_size")
        if size and _exceeds(code, size, _BUFFER):
            edits = code.editor.set_keyword(call, "buffer_size", _BUFFER)
            yield Remedy(f"Shuffle within {_BUFFER:,} rows at a time.", edits, code.program.site(size), safe=False)


def caches(code: Rewrite) -> Iterator[Remedy]:
    program, editor = code.program, code.editor
    summary = f"Let the cache hold {_CACHE:,} rows at most."
    scopes = dict.fromkeys(map(program.scope, code.statements))
    for function in (scope for scope in scopes if isinstance(scope, ast.FunctionDef)):
        for decorator in function.decorator_list:
            is_call = isinstance(decorator, ast.Call)
            size = program.argument(decorator, "maxsize", 0) if isinstance(decorator, ast.Call) else None
            if last_name(decorator) == "lru_cache" and size and _exceeds(code, size, _CACHE):
                yield Remedy(summary, editor.replace(size, str(_CACHE)), program.site(decorator))
            elif not is_call and program.qualified(decorator) == "functools.cache":
                bounded, imports = editor.imported("functools", "lru_cache", function)
                yield Remedy(
                    summary, imports + editor.replace(decorator, f"{bounded}({_CACHE})"), program.site(decorator)
                )
        for store in (node for node in ast.walk(function) if isinstance(node, ast.Assign)):
            target = store.targets[-1]
            if isinstance(target, ast.Subscript) and _is_looked_up(function, target.value):
                cache, indent = program.text(target.value), " " * store.col_offset
                edits = editor.insert_before(store, f"if len({cache}) >= {_CACHE}:\n{indent}    {cache}.clear()")
                yield Remedy(summary, edits, program.site(store))


def _is_looked_up(function: ast.FunctionDef, container: ast.expr) -> bool:
    tests = (node.comparators[0] for node in ast.walk(function) if isinstance(node, ast.Compare))
    gets = (node.value for node in ast.walk(function) if isinstance(node, ast.Attribute) and node.attr == "get")
    return any(ast.unparse(each) == ast.unparse(container) for each in (*tests, *gets))
