"""Tells from the syntax whether some code would train or evaluate a model."""

import ast
from collections.abc import Collection, Iterable

from diagnose.jobs.program import last_name

TRAINING = frozenset({"backward", "fit", "train"})
MODEL_WORK = TRAINING | {"eval", "evaluate", "generate", "inference_mode", "no_grad", "predict"}


def calls_any(code: Iterable[ast.AST], names: Collection[str], module: ast.AST) -> bool:
    """Whether it calls a method or function of such a name, itself or through the module's own functions."""
    functions = {node.name: node for node in ast.walk(module) if isinstance(node, ast.FunctionDef)}
    waiting = list(code)
    while waiting:
        for call in (node for node in ast.walk(waiting.pop()) if isinstance(node, ast.Call)):
            name = last_name(call)
            is_builtin = name == "eval" and isinstance(call.func, ast.Name)
            if name in names and not is_builtin:
                return True
            if name in functions:
                waiting.append(functions.pop(name))
    return False
