"""The blamed statements of a data pipeline, which each remedy reads to make that pipeline lazy."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from diagnose.fixes.editor import Editor
from diagnose.jobs.program import Program, last_name
from diagnose.jobs.source import Edit
from diagnose.records.evidence import Site

from ..source_code import covers

N = TypeVar("N", bound=ast.AST)


@dataclass(frozen=True)
class Remedy:
    summary: str
    edits: Sequence[Edit]
    site: Site | None = None  # The line to blame, where that is not the one that allocates.
    safe: bool = True  # If the examples then turn out the same.


@dataclass
class Rewrite:
    program: Program
    stacks: Sequence[Sequence[Site]]
    reads_only_json_lines: bool = False
    tables: set[str] = field(default_factory=set)  # Variables that an earlier remedy made a table on disk.

    @property
    def editor(self) -> Editor:
        return Editor(self.program)

    @property
    def statements(self) -> list[ast.stmt]:
        """The innermost statement on each blamed line, in source order."""
        found = []
        for site in {site for stack in self.stacks for site in stack}:
            around = [each for each in self.program.nodes(ast.stmt) if covers(self.program, each, site)]
            found += [max(around, key=self.program.span)] if around else []
        simple_or_loops = (each for each in set(found) if isinstance(each, ast.For) or not hasattr(each, "body"))
        return sorted(simple_or_loops, key=self.program.span)

    def blamed(self, kind: type[N]) -> Iterator[N]:
        nodes = (node for statement in self.statements for node in ast.walk(statement) if isinstance(node, kind))
        return iter(dict.fromkeys(nodes))

    def calls(self, *names: str) -> list[ast.Call]:
        return [call for call in self.blamed(ast.Call) if self.program.callee(call) in names]

    def quote(self, text: str, near: ast.AST) -> str:
        return self.editor.quote(text, near)

    def is_sliced(self, target: ast.expr) -> bool:
        slices = (each for each in self.program.nodes(ast.Subscript) if isinstance(each.slice, ast.Slice))
        return any(last_name(each.value) == last_name(target) for each in slices)


def is_tokenizing(node: ast.AST) -> bool:
    name = last_name(node).lower() if isinstance(node, ast.Call) else ""
    return name == "batch_encode_plus" or ("tok" in name and not name.endswith(("tokenize", "tokens", "ids")))
