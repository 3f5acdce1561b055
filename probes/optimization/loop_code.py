"""Finds the statements of a training loop in the source, and moves them."""

import ast
import textwrap
from collections.abc import Iterator, Sequence

from diagnose.fixes.editor import Editor, together
from diagnose.jobs.program import Program
from diagnose.jobs.source import Edit
from diagnose.probe import Case
from diagnose.records.evidence import Run, Site
from diagnose.records.optimization import Optimizer

from ..source_code import call_at, indentation


def optimizers(case: Case) -> Iterator[tuple[str, Optimizer]]:
    """Each optimizer with the subject of its findings. Those that come from one line share that."""
    found = case.evidence.optimization.optimizers
    lines = list(dict.fromkeys(each.built.site for each in found))
    return ((str(lines.index(each.built.site)), each) for each in found)


def run_of(case: Case, place: int | None) -> Run | None:
    return None if place is None else case.evidence.runs[place]


def step_call(program: Program, optimizer: Optimizer) -> ast.Call | None:
    return next(filter(None, (call_at(program, site, "step") for site in optimizer.step_sites)), None)


def stepped_name(program: Program, step: ast.Call) -> str | None:
    """`optimizer` for both `optimizer.step()` and `scaler.step(optimizer)`."""
    if not isinstance(step.func, ast.Attribute):
        return None
    is_scaler = bool(step.args) and "scaler" in program.text(step.func).lower()
    return program.text(step.args[0] if is_scaler else step.func.value)


def step_end(program: Program, step: ast.Call) -> ast.stmt:
    """The statement of the step, or the scaler's `update()` that follows it."""
    statement = program.statement(step)
    updates = (program.statement(call) for call in program.calls("update") if not call.args)
    after = (statement.end_lineno or 0) + 1
    return next((e for e in updates if e.lineno == after and program.parent(e) is program.parent(statement)), statement)


def unseen_steps(case: Case) -> list[ast.Call]:
    """The calls named `step` that were not seen to step an optimizer or a scheduler."""
    found = case.evidence.optimization.optimizers
    sites: list[Site | None] = [site for each in found for site in each.step_sites]
    sites += [each.scheduler.step_site for each in found if each.scheduler]
    seen = {call for site in sites for call in case.program.calls_at(site)}
    return [call for call in case.program.calls("step") if call not in seen]


def is_conditional(program: Program, node: ast.AST) -> bool:
    """Whether the node lies under an `if` within the innermost loop or function around it."""
    for outer in program.ancestors(node):
        if isinstance(outer, ast.If | ast.For | ast.While | ast.FunctionDef):
            return isinstance(outer, ast.If)
    return False


def may_be_forced(case: Case, stack: Sequence[Site]) -> bool:
    """Whether a shortened loop may have run this line in a turn in which the real run would not."""
    return case.evidence.shortened and any(
        branch.site.file == site.file and branch.site.line < site.line <= branch.last_line
        for branch in case.evidence.branches
        for site in stack
    )


def moved(
    program: Program, statement: ast.stmt | None, anchor: ast.AST | None, *, after: bool, ahead: str = ""
) -> list[Edit]:
    """Put a statement beside another, perhaps with a new line `ahead` of it."""
    if (
        statement is None
        or anchor is None
        or hasattr(statement, "body")
        or program.scope(statement) is not program.scope(anchor)
    ):
        return []
    editor, neighbour = Editor(program), program.statement(anchor)
    margins = [indentation(program, each) for each in (statement, neighbour)]
    if after and neighbour is program.parent(statement) and neighbour.end_lineno == statement.lineno:
        start = program.span(statement)[0]  # It ends that block, and only has to leave it.
        return [Edit(program.site(statement).file, start - len(margins[0]), start, margins[1])]
    lines = [*[ahead] * bool(ahead), *textwrap.dedent(margins[0] + program.text(statement)).splitlines()]
    insert = editor.insert_after if after else editor.insert_before
    return together(editor.remove_statement(statement), insert(neighbour, f"\n{margins[1]}".join(lines)))
