"""Finds calls, statements and loops in the job's source, for any probe."""

import ast

from diagnose.fixes.trainer_code import tokenizer_name
from diagnose.jobs.program import Located, Program, last_name, string_value
from diagnose.records.evidence import Site


def call_at(program: Program, site: Site | None, *names: str) -> ast.Call | None:
    """The outermost call on this line that has one of these names."""
    return next((call for call in program.calls_at(site) if last_name(call) in names), None)


def receiver(node: ast.AST | None, *methods: str) -> ast.expr | None:
    """`a` for `a.method(...)`. If no methods are named, any will do."""
    if (
        isinstance(node, ast.Call)
        and isinstance(node.func, ast.Attribute)
        and (not methods or node.func.attr in methods)
    ):
        return node.func.value
    return None


def covers(program: Program, node: Located, site: Site | None) -> bool:
    """Whether the site is one of the node's lines."""
    if site is None or not node.lineno <= site.line <= (node.end_lineno or 0):
        return False
    return program.site(node).file == site.file


def statement_at(program: Program, site: Site | None) -> ast.stmt | None:
    """The innermost statement that covers this line. Of several that start on one line, it is the first."""
    around = (node for node in program.nodes(ast.stmt) if covers(program, node, site))
    return max(around, key=lambda node: node.lineno, default=None)


def loops_around(program: Program, node: ast.AST | None) -> list[ast.For | ast.While]:
    """The innermost loop comes first."""
    return [each for each in program.ancestors(node) if isinstance(each, ast.For | ast.While)] if node else []


def loop_header(loop: ast.For | ast.While) -> ast.expr:
    """The expression that decides how many turns a loop has."""
    return loop.iter if isinstance(loop, ast.For) else loop.test


def all_loops(program: Program) -> list[ast.For | ast.While]:
    return [*program.nodes(ast.For), *program.nodes(ast.While)]


def indentation(program: Program, statement: ast.stmt) -> str:
    return program.source(statement).lines[statement.lineno - 1][: statement.col_offset]


def string_literals(program: Program, value: str) -> list[ast.Constant]:
    return [node for node in program.nodes(ast.Constant) if string_value(node) == value]


def settings_named(program: Program, name: str) -> list[tuple[ast.Call, ast.expr]]:
    """Each call that is given this keyword, with the value."""
    return [(call, found.value) for call in program.nodes(ast.Call) if (found := program.keywords(call).get(name))]


def is_switched_off(program: Program, call: ast.Call, name: str) -> bool:
    """Whether the call is given `name=False`."""
    given = program.argument(call, name)
    return isinstance(given, ast.Constant) and given.value is False


def calls_tokenizer(program: Program, call: ast.Call) -> bool:
    """Whether this is `tokenizer(...)` or `tokenizer.encode(...)`."""
    return last_name(receiver(call, "encode") or call.func) == tokenizer_name(program, call)


def tokenizer_loads(program: Program) -> list[ast.Call]:
    return [call for call in program.calls("from_pretrained") if "Tokenizer" in program.text(call.func)]


def ends_with_plain_parameter(function: ast.FunctionDef) -> bool:
    """Only then can `Editor.add_parameter` add another."""
    return bool(function.args.args) and not function.args.vararg and not function.args.kwonlyargs


def modules_to_save(program: Program, config: ast.Call) -> list[str]:
    """The names that a PEFT config has under `modules_to_save`."""
    given = program.argument(config, "modules_to_save")
    written = getattr(program.resolve(given), "elts", []) if given else []
    return list(filter(None, map(string_value, written)))
