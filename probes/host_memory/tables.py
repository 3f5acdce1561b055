"""Remedies for library calls that read, build or tokenize a whole table in memory."""

import ast
from collections.abc import Iterator, Sequence

from diagnose.fixes.lazy_code import EAGER_CLASSES, LAZY_TEXT, replace_eager_class
from diagnose.jobs.program import last_name, string_value
from diagnose.jobs.source import Edit
from diagnose.records.evidence import Site

from ..source_code import receiver
from .rewrite import Remedy, Rewrite, is_tokenizing
from .streams import streamed
from .token_lists import is_one_text

_READERS = {"pandas.read_csv": "csv", "pandas.read_json": "json", "pandas.read_parquet": "parquet"}
_TEXT_ARGUMENTS = ("text", "text_pair", "text_target")


def eager_classes(code: Rewrite) -> Iterator[Remedy]:
    for call in code.calls(*EAGER_CLASSES):
        if isinstance(alias := code.program.definition(call.func), ast.alias):
            yield Remedy(LAZY_TEXT, replace_eager_class(code.program, alias))


def cached_lines(code: Rewrite) -> Iterator[Remedy]:
    for call in code.blamed(ast.Call):
        if code.program.qualified(call.func) == "linecache.getline" and len(call.args) == 2:
            path, number = map(code.program.text, call.args)
            place = (
                number.removesuffix(" + 1") if number.endswith(" + 1") else f"{code.editor.operand(call.args[1])} - 1"
            )
            yield Remedy(
                "Read each line from a memory-mapped table.", code.editor.replace(call, f"lines_of({path})[{place}]")
            )


def json_arrays(code: Rewrite) -> Iterator[Remedy]:
    program = code.program
    for call in code.calls("load_dataset"):
        files, split = program.argument(call, "data_files"), program.argument(call, "split")
        is_json = string_value(program.argument(call, "path", 0)) == "json" and not code.reads_only_json_lines
        if not is_json or files is None or program.keywords(call).keys() - {"path", "data_files", "split", "streaming"}:
            continue
        table = f"on_disk(json_items(open({{}}, encoding={code.quote('utf-8', call)})))".format
        splits, imports = code.editor.imported("datasets", "DatasetDict", call)
        if entries := program.entries(files):
            text = f"{splits}({{split: {table('path')} for split, path in {code.editor.operand(files)}.items()}})"
            text += f"[{program.text(split)}]" if split else ""
        else:
            text = table(program.text(files)) if split else f"{splits}(train={table(program.text(files))})"
        text += ".to_iterable_dataset()" if split and program.argument(call, "streaming") else ""
        edits = code.editor.replace(call, text) + (imports if entries or not split else [])
        yield Remedy("Read the JSON array an item at a time, into a memory-mapped table.", edits)


def built_tables(code: Rewrite) -> Iterator[Remedy]:
    program, summary = code.program, "Build the table on disk, memory-mapped."
    for call in program.calls("from_list", "from_pandas"):
        if call.args and last_name(call.args[0]) in code.tables:
            yield Remedy(summary, code.editor.replace(call, program.text(call.args[0])))
    for call in code.calls("from_list"):
        if len(call.args) == 1:
            rows = streamed(code, call.args[0]) or program.text(call.args[0])
            yield Remedy(summary, code.editor.replace(call, f"on_disk({rows})"))
    for call in code.calls("from_dict"):
        if len(call.args) == 1 and isinstance(columns := call.args[0], ast.Dict) and all(columns.keys):
            keys = [program.text(key) for key in columns.keys if key]
            values = [streamed(code, value) or program.text(value) for value in columns.values]
            rows = f"dict(zip([{', '.join(keys)}], row)) for row in zip({', '.join(values)})"
            rows = f"{{{keys[0]}: item}} for item in {values[0]}" if len(keys) == 1 else rows
            yield Remedy(summary, code.editor.replace(call, f"on_disk({rows})"))


def _aliases(code: Rewrite, name: str) -> set[str]:
    """The names by which a value also goes, as a parameter or an attribute."""
    program, names = code.program, {name}
    for call in program.nodes(ast.Call):
        made = program.definition(call.func)
        methods = [each for each in getattr(made, "body", ()) if getattr(each, "name", "") == "__init__"]
        function = methods[0] if isinstance(made, ast.ClassDef) and methods else made
        if isinstance(function, ast.FunctionDef):
            parameters = function.args.args[isinstance(made, ast.ClassDef) :]
            names |= {each.arg for each, given in zip(parameters, call.args, strict=False) if last_name(given) == name}
    assignments = (each for each in program.nodes(ast.Assign) if isinstance(each.value, ast.Name))
    return names | {last_name(each.targets[0]) for each in assignments if last_name(each.value) in names}


def _as_table(code: Rewrite, node: ast.expr, frames: set[str]) -> list[Edit]:
    """How a `datasets` table spells what this does with a data frame."""
    program, editor = code.program, code.editor

    def is_ours(value: ast.expr | None) -> bool:
        column_of = value.value if isinstance(value, ast.Subscript) and string_value(value.slice) else value
        return column_of is not None and not isinstance(column_of, ast.Call) and last_name(column_of) in frames

    match node:
        case ast.Subscript(value=ast.Attribute(attr="iloc" | "loc" | "at", value=frame)) if is_ours(frame):
            keys = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
            return editor.replace(node, program.text(frame) + "".join(f"[{program.text(key)}]" for key in keys))
        case ast.Attribute(attr="values", value=column) if is_ours(column):
            return editor.replace(node, program.text(column))
        case ast.Call(func=ast.Name(id="list"), args=[column]) if is_ours(column):
            return editor.replace(node, program.text(column))
    whole = receiver(node, "tolist", "to_list", "to_numpy", "reset_index")
    return editor.replace(node, program.text(whole)) if whole and is_ours(whole) else []


def data_frames(code: Rewrite) -> Iterator[Remedy]:
    program, editor = code.program, code.editor
    for call in code.blamed(ast.Call):
        kind, table = _READERS.get(program.qualified(call.func) or ""), receiver(call, "to_pandas")
        if table:
            edits, text = list[Edit](), program.text(table)
        elif kind and call.args:
            load, edits = editor.imported("datasets", "load_dataset", call)
            options = [program.text(each) for each in call.keywords if each.arg not in ("lines", "orient")]
            path = program.text(call.args[0])
            path = path if string_value(program.resolve(call.args[0])) else f"str({path})"
            options = [f"data_files={path}", f"split={code.quote('train', call)}", *options]
            text = f"{load}({code.quote(kind, call)}, {', '.join(options)})"
        else:
            continue
        parent = program.parent(call)
        if isinstance(parent, ast.Assign):
            frames = _aliases(code, last_name(parent.targets[0]))
            code.tables.update(frames)
            edits += [edit for node in program.nodes(ast.expr) for edit in _as_table(code, node, frames)]
        replaced = parent if isinstance(parent, ast.Call) and last_name(parent) == "from_pandas" else call
        yield Remedy(
            "Use a memory-mapped `datasets` table in place of the data frame.", edits + editor.replace(replaced, text)
        )


def _runs_often(code: Rewrite, node: ast.AST) -> bool:
    """A loop, or a function that is handed to something else to call."""
    if not isinstance(node, ast.FunctionDef):
        return isinstance(node, ast.For | ast.ListComp | ast.DictComp | ast.GeneratorExp | ast.Lambda)
    arguments = (each for call in code.program.nodes(ast.Call) for each in (*call.args, *call.keywords))
    handed_over = (each.value if isinstance(each, ast.keyword) else each for each in arguments)
    names = {last_name(each) for each in handed_over if isinstance(each, ast.Name | ast.Attribute)}
    return node.name in (*names, "__getitem__", "__call__")


def tokenizer_calls(code: Rewrite) -> Iterator[Remedy]:
    program = code.program
    for call in code.blamed(ast.Call):
        in_loop = any(_runs_often(code, each) for each in program.ancestors(call))
        is_outermost = any(stack[-1] == program.site(call) for stack in code.stacks if not _via_map(code, stack))
        if not is_tokenizing(call) or in_loop or not is_outermost or not call.args or is_one_text(code, call.args[0]):
            continue
        options = {each.arg: program.text(each.value) for each in call.keywords if each.arg}
        texts = dict(zip(_TEXT_ARGUMENTS, call.args[:2], strict=False))
        texts |= {each.arg: each.value for each in call.keywords if each.arg in _TEXT_ARGUMENTS}
        if options.get("padding", "").strip("'\"") in ("True", "longest"):
            if "truncation" not in options:
                continue
            options["padding"] = code.quote("max_length", call)  # Rows of different batches must still line up.
        as_tensors = f".with_format({code.quote('torch', call)})" if options.pop("return_tensors", None) else ""
        keys = {name: code.quote(name, call) for name in texts}
        given = [f"{name}=rows[{key}]".removeprefix("text=") for name, key in keys.items()]
        given += [f"{name}={value}" for name, value in options.items() if name not in texts]
        given += [f"**{program.text(each.value)}" for each in call.keywords if each.arg is None]
        sources = [streamed(code, value) or program.text(value) for value in texts.values()]
        rows = f"{{{', '.join(f'{key}: {name}' for name, key in keys.items())}}} for {', '.join(texts)} in "
        rows += sources[0] if len(sources) == 1 else f"zip({', '.join(sources)})"
        indent = " " * program.statement(call).col_offset
        lines = (
            f"columns_of(\n    on_disk({rows}).map(",
            f"        lambda rows: {program.text(call.func)}({', '.join(given)}),",
            f"        batched=True,\n        remove_columns=[{', '.join(keys.values())}],",
            f"    ){as_tensors}\n)",
        )
        edits = code.editor.replace(call, "\n".join(lines).replace("\n", f"\n{indent}"))
        yield Remedy("Tokenize in batches, into a memory-mapped table on disk.", edits)


def _via_map(code: Rewrite, stack: Sequence[Site]) -> bool:
    """Whether `map` or a trainer makes the call, which then gets only one batch or one row."""
    callers = (call for site in stack[:-1] for call in code.program.calls_at(site))
    return any(last_name(call) in ("map", "train", "evaluate", "predict") for call in callers)
