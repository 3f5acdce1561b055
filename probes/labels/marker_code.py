"""Finds the text by which a job looks for the start of each answer, and other ways to tokenize it."""

import ast
import difflib
from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.jobs.program import Program, last_name, string_value
from diagnose.probe import Candidate

from ..source_code import calls_tokenizer, is_switched_off

_SUMMARY = "Spell the response marker as the rows are tokenized."


def markers(program: Program) -> Iterator[tuple[ast.Call, ast.expr, str]]:
    """Each call that tokenizes a fixed text, with the expression that it is given and that text."""
    for call in program.nodes(ast.Call):
        is_collator = "CompletionOnly" in last_name(call)
        given = program.argument(call, "response_template", 0)
        text = string_value(program.resolve(given)) if given else None
        if given and text and (is_collator or calls_tokenizer(program, call)):
            yield call, given, text


def _in_templates(program: Program, given: ast.expr, marker: str) -> list[str]:
    """The lines of the job's other strings that are nearly the marker."""
    own = program.resolve(given)
    texts = [text for node in program.nodes(ast.Constant) if node is not own and (text := string_value(node))]
    lines = {line.partition("{")[0].strip() for text in texts for line in text.splitlines()}
    return (
        []
        if any(marker.strip() in text for text in texts)
        else difflib.get_close_matches(marker.strip(), lines, 2, 0.5)
    )


def marker_respellings(program: Program) -> Iterator[Candidate]:
    """A tokenizer joins spaces and line ends with their neighbours, and puts special tokens around a text."""
    editor = Editor(program)
    for call, given, marker in markers(program):
        adds_special = "Only" not in last_name(call) and not is_switched_off(program, call, "add_special_tokens")
        plain = editor.set_keyword(call, "add_special_tokens", False) if adds_special else []
        yield Candidate("Tokenize the response marker without special tokens.", plain)
        bare = marker.strip()
        forms = dict.fromkeys([*_in_templates(program, given, marker), marker.rstrip(), bare, f" {bare}", f"\n{bare}"])
        for form in (each for each in forms if each != marker):
            yield Candidate(_SUMMARY, editor.replace(given, editor.quote(form, given)) + plain)
