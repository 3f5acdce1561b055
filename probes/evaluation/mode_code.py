"""Finds where in the source a model's mode should be switched."""

import ast

from diagnose.jobs.program import Program, last_name
from diagnose.records.evidence import Site

_NOT_MODELS = {"print", "len", "float", "int", "round", "zip", "sum", "list"}


def model_at(program: Program, site: Site | None) -> ast.expr | None:
    """The expression for the model that is called on this line."""
    options: list[ast.expr] = []
    for call in program.calls_at(site):
        if isinstance(call.func, ast.Attribute) and call.func.attr in ("generate", "forward"):
            return call.func.value
        is_variable = isinstance(call.func, ast.Name) and not isinstance(program.definition(call.func), ast.FunctionDef)
        name = last_name(call)
        if name == "model" or (is_variable and name not in _NOT_MODELS and not program.qualified(call.func)):
            options.append(call.func)
    switched = {
        program.text(call.func).rpartition(".")[0] for call in program.calls("train", "eval", "parameters", "to")
    }
    return next((each for each in options if program.text(each) in switched), options[-1] if options else None)


def enclosing_block(program: Program, model: ast.expr) -> ast.stmt:
    """The statement with the loops and `with` blocks around it, up to a loop that also trains."""
    statement = program.statement(model)
    for outer in program.ancestors(statement):
        trains = any(last_name(each) == "backward" for each in ast.walk(outer))
        binds_model = any(program.definition(model) is each for each in ast.walk(outer))
        if not isinstance(outer, ast.For | ast.While | ast.With) or trains or binds_model:
            break
        statement = outer
    return statement
