"""The remedy for a whole text that is tokenized as one long sequence."""

import ast
from collections.abc import Iterator

from diagnose.jobs.program import last_name, string_value
from diagnose.jobs.source import Edit

from ..source_code import receiver
from .rewrite import Remedy, Rewrite, is_tokenizing
from .streams import open_file

_TENSOR_MAKERS = ("tensor", "as_tensor", "LongTensor")


def is_one_text(code: Rewrite, value: ast.expr) -> bool:
    return receiver(code.program.resolve(value), "read", "read_text", "join") is not None


def _ids_of(code: Rewrite, call: ast.Call) -> tuple[ast.expr, ast.expr] | None:
    """The tokenizer, and the expression around the call that is the list of ids."""
    parent = code.program.parent(call)
    if (tokenizer := receiver(call, "encode")) and "tok" in last_name(tokenizer).lower():
        return tokenizer, call
    if (tokenizer := receiver(call, "tokenize")) and isinstance(parent, ast.Call):
        return (tokenizer, parent) if last_name(parent) == "convert_tokens_to_ids" else None
    if is_tokenizing(call) and isinstance(parent, ast.Subscript | ast.Attribute):
        field = parent.attr if isinstance(parent, ast.Attribute) else string_value(parent.slice)
        return (call.func, parent) if field == "input_ids" else None
    return None


def _pieces(code: Rewrite, text: ast.expr) -> tuple[str, list[Edit]]:
    """An expression for the text's lines, and the edits that it needs elsewhere."""
    program, made = code.program, code.program.resolve(text)
    if made is text and (file := open_file(code, text)):
        return file, []
    if made is text and isinstance(text, ast.Call) and (between := receiver(text, "join")) and text.args:
        return f"(each + {program.text(between)} for each in {program.text(text.args[0])})", []
    target = program.definition(text)
    if (file := open_file(code, made)) and target and len(program.uses(target)) == 1:
        key = code.quote("line", made)
        return program.text(text), code.editor.replace(made, f"on_disk({{{key}: line}} for line in {file})[{key}]")
    return f"{code.editor.operand(text)}.splitlines(keepends=True)", []


def whole_texts(code: Rewrite) -> Iterator[Remedy]:
    program = code.program
    for call in code.blamed(ast.Call):
        if not (call.args and is_one_text(code, call.args[0]) and (found := _ids_of(code, call))):
            continue
        (tokenizer, ids), (pieces, edits) = found, _pieces(code, call.args[0])
        stored, parent = f"TokenFile({program.text(tokenizer)}, {pieces})", program.parent(ids)
        if isinstance(parent, ast.Call) and last_name(parent) in _TENSOR_MAKERS:
            ids, stored = parent, f"{stored}.tensor()"
        elif program.argument(call, "return_tensors"):
            stored += ".tensor()[None]"
        summary = "Tokenize a thousand lines at a time, into a memory-mapped file."
        yield Remedy(summary, edits + code.editor.replace(ids, stored))
