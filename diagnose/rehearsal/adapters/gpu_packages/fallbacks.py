"""Whether the job goes on without a package that it tries to import."""

import ast

_CATCHES_IMPORTS = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}
_ENDS_THE_JOB = {"exit", "_exit", "quit"}


def _names(node: ast.AST) -> set[str]:
    return {getattr(each, "id", None) or getattr(each, "attr", "") for each in ast.walk(node)}


def _goes_on(handler: ast.ExceptHandler) -> bool:
    ends = any(isinstance(each, ast.Raise) for each in ast.walk(handler)) or _names(handler) & _ENDS_THE_JOB
    return not ends and (handler.type is None or bool(_names(handler.type) & _CATCHES_IMPORTS))


def has_fallback(source: str, line: int) -> bool:
    """A `try` that also holds the job's work is no fallback: that work would be skipped with the import."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Try) and any(each.lineno <= line <= (each.end_lineno or 0) for each in node.body):
            does_work = any(name.startswith(("train", "fit", "from_pretrained")) for name in _calls(node.body))
            if not does_work and any(map(_goes_on, node.handlers)):
                return True
    return False


def _calls(body: list[ast.stmt]) -> set[str]:
    calls = (each for statement in body for each in ast.walk(statement) if isinstance(each, ast.Call))
    return {name for call in calls for name in _names(call.func)}
