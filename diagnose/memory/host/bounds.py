"""Finds the job's constants that could end its growth beyond the largest sample, such as `nrows=200_000`."""

import ast
import operator
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from diagnose.jobs.job import Job
from diagnose.jobs.program import Program, last_name
from diagnose.jobs.source import Edit
from diagnose.records.evidence import Site

_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {ast.Mult: operator.mul, ast.Pow: pow, ast.LShift: operator.lshift}
_NOT_ABOUT_ROWS = re.compile(
    r"seed|random_state|vocab|max_length|position|_steps|port|timeout|Config$|Arguments$|^Linear$|^Embedding$", re.I
)
_SPLIT_SLICE = re.compile(r"\[\d*:(\d+)\]")


@dataclass(frozen=True)
class Constant:
    value: int
    site: Site | None  # None on the command line.
    changed_to: Callable[[int], Job]


def number_in(node: ast.AST) -> int | None:
    """The value of `100_000`, `64 * 2**20` or `int(1e5)`."""
    match node:
        case ast.Constant(value=int() | float() as value) if 0 <= value < 2**62 and value == int(value):
            return int(value)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            first, second = number_in(left), number_in(right)
            is_sane = first is not None and second is not None and (isinstance(op, ast.Mult) or second < 63)
            return int(_OPERATORS[type(op)](first, second)) if is_sane else None
    return None


def _names_around(program: Program, node: ast.expr) -> Iterator[str]:
    for outer in program.ancestors(node):
        if isinstance(outer, ast.keyword):
            yield outer.arg or ""
        elif isinstance(outer, ast.Call):
            yield from (
                last_name(outer),
                *(str(each.value) for each in outer.args[:1] if isinstance(each, ast.Constant)),
            )
        elif isinstance(outer, ast.Assign):
            yield last_name(outer.targets[0])
        if isinstance(outer, ast.stmt):
            return


def _in_source(program: Program) -> Iterator[Constant]:
    def constant(value: int, node: ast.expr, start: int, end: int) -> Constant:
        site = program.site(node)
        return Constant(value, site, lambda new: program.job.edited([Edit(site.file, start, end, str(new))]))

    for node in (*program.nodes(ast.Constant), *program.nodes(ast.BinOp)):
        parent, (start, end) = program.parent(node), program.span(node)
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and not isinstance(parent, ast.JoinedStr):
            for found in _SPLIT_SLICE.finditer(program.text(node)):
                yield constant(int(found[1]), node, start + found.start(1), start + found.end(1))
        value = number_in(node) if parent and number_in(parent) is None else None
        if value and not any(map(_NOT_ABOUT_ROWS.search, _names_around(program, node))):
            yield constant(value, node, start, end)


def _on_command_line(job: Job) -> Iterator[Constant]:
    def constant(place: int, prefix: str, digits: str) -> Constant:
        before, after = job.arguments[:place], job.arguments[place + 1 :]
        return Constant(int(digits), None, lambda new: replace(job, arguments=[*before, f"{prefix}{new}", *after]))

    for place, word in enumerate(job.arguments):
        found = re.fullmatch(r"(.*=)?(\d{1,18})", word)
        option = job.arguments[place - 1] if place else ""
        if found and not _NOT_ABOUT_ROWS.search(found[1] or option):
            yield constant(place, found[1] or "", found[2])


def large_constants(program: Program, above: float) -> list[Constant]:
    """Those on the command line come first, since they override defaults."""
    return [each for each in (*_on_command_line(program.job), *_in_source(program)) if each.value > above]
