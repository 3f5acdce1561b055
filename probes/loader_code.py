"""Finds in the source the DataLoader that a loop reads."""

import ast

from diagnose.jobs.program import Program, last_name
from diagnose.records.evidence import Site

_WRAPPERS = ("enumerate", "tqdm", "iter", "track", "cycle", "islice")


def loop_at(program: Program, site: Site | None) -> ast.For | None:
    return next(
        (loop for loop in program.nodes(ast.For) if site in (program.site(loop), program.site(loop.iter))), None
    )


def looped_over(program: Program, loop: ast.For) -> ast.expr | None:
    """`loader` for `enumerate(tqdm(loader))`, also where a variable holds the progress bar."""
    node = loop.iter
    while isinstance(made := program.resolve(node), ast.Call) and last_name(made) in _WRAPPERS and made.args:
        node = made.args[0]
    return node if isinstance(node, ast.Name | ast.Attribute | ast.Subscript | ast.Call) else None


def loaders_of(program: Program, site: Site | None) -> list[ast.Call]:
    """The calls that may have made the training loader that is read on this line, the likeliest first."""
    calls, loop = program.calls("DataLoader"), loop_at(program, site)
    if loop and (read := looped_over(program, loop)) and (made := program.resolve(read)) in calls:
        return [call for call in calls if call is made]

    def words(call: ast.Call) -> str:
        return f"{getattr(program.scope(call), 'name', '')} {program.text(program.statement(call))}".lower()

    return [call for call in calls if "train" in words(call)] or calls
