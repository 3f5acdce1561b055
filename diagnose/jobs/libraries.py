"""Reads signatures from the source of the job's libraries, since importing them takes seconds."""

import ast
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from diagnose.jobs.magics import parse
from diagnose.jobs.modules import absolute_module
from diagnose.jobs.program import last_name
from diagnose.system.interpreter import cached_for_each, current

LIBRARIES = ("transformers", "trl", "peft", "datasets", "accelerate")
KERAS_PACKAGES = ("tf_keras", "keras")
FLASH_PACKAGES = {"flash_attention_2": "flash_attn", "flash_attention_3": "flash_attn_interface"}

_MAX_HOPS = 8
_LONG_STRING = re.compile(r'"""[^"\\]*(?:(?:\\.|"(?!""))[^"\\]*)*"""', re.DOTALL)
_METHOD = re.compile(r"^(    def (?!__init__)\w+)\(.*\n(?:(?:     |    \)).*\n|\s*\n)*", re.MULTILINE)


@dataclass(frozen=True)
class Signature:
    """The keywords that a class accepts. A class that takes any keyword has no Signature."""

    name: str
    library: str
    parameters: frozenset[str]
    lineage: tuple[str, ...]  # Its own name, then those of its bases.


@dataclass(frozen=True)
class _Module:
    name: str
    is_package: bool
    statements: tuple[ast.stmt, ...]


def installed(library: str) -> str:
    return f"{library} {current().version_of(library) or ''}".strip()


def is_installed(library: str) -> bool:
    return current().file_of(library) is not None


def _top_level(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in body:
        if isinstance(statement, ast.If | ast.Try):
            yield from _top_level(statement.body + statement.orelse)
        else:
            yield statement


def _outline(code: str) -> ast.Module:
    """Without docstrings, and with only the names of methods other than `__init__`, it parses ten times as fast."""
    try:
        return parse(_METHOD.sub(r"\1(self): ...\n", _LONG_STRING.sub('""', code)))
    except SyntaxError:  # The library is laid out in an unusual way.
        return parse(code)


@cached_for_each
def _module(name: str) -> _Module | None:
    library, *parts = name.split(".")
    file = current().file_of(library) if library in LIBRARIES else None
    if file is None:
        return None
    stem = Path(file).parent.joinpath(*parts)
    for path in (stem / "__init__.py", stem.with_suffix(".py")):
        if path.is_file():
            tree = _outline(path.read_text(encoding="utf-8"))
            return _Module(name, path.name == "__init__.py", tuple(_top_level(tree.body)))
    return None


def _lookup(qualified: str, hops: int = 0) -> tuple[_Module, ast.stmt] | None:
    module_name, _, name = qualified.rpartition(".")
    module = _module(module_name)
    if module is None or hops > _MAX_HOPS:
        return None
    for statement in module.statements:
        if isinstance(statement, ast.ClassDef | ast.FunctionDef) and statement.name == name:
            return module, statement
        if isinstance(statement, ast.ImportFrom):
            for alias in statement.names:
                if (alias.asname or alias.name) == name:
                    origin = absolute_module(statement, module.name, module.is_package)
                    return _lookup(f"{origin}.{alias.name}", hops + 1) or (module, statement)
    return None


def is_missing(qualified: str) -> bool:
    """Whether the module is installed and does not name this. Star imports are not followed."""
    return _module(qualified.rpartition(".")[0]) is not None and _lookup(qualified) is None


def own_parameters(node: ast.ClassDef) -> tuple[set[str], bool] | None:
    """The keywords that a class adds, and whether it inherits more. None if it may take any keyword."""
    for statement in node.body:
        if isinstance(statement, ast.FunctionDef) and statement.name == "__new__":
            return None
        if isinstance(statement, ast.FunctionDef) and statement.name == "__init__":
            arguments = statement.args
            if arguments.kwarg:
                return None
            names = {argument.arg for argument in arguments.args[1:] + arguments.kwonlyargs}
            # A decorator such as `deprecate_kwarg("old")` keeps an old name working.
            for decorator in statement.decorator_list:
                names |= {str(each.value) for each in ast.walk(decorator) if isinstance(each, ast.Constant)}
            return names, False
    if any(last_name(decorator) not in ("dataclass", "add_start_docstrings") for decorator in node.decorator_list):
        return None
    return {last_name(each.target) for each in node.body if isinstance(each, ast.AnnAssign)}, True


def _lineage(qualified: str) -> tuple[str, ...]:
    found = _lookup(qualified)
    if found is None or not isinstance(node := found[1], ast.ClassDef):
        return ()
    return (node.name, *(name for base in node.bases for name in _lineage(f"{found[0].name}.{last_name(base)}")))


@cached_for_each
def signature(qualified: str) -> Signature | None:
    found = _lookup(qualified)
    if found is None or not isinstance(node := found[1], ast.ClassDef) or (own := own_parameters(node)) is None:
        return None
    parameters, inherits = own
    for base in node.bases:
        inherited = signature(f"{found[0].name}.{base.id}") if isinstance(base, ast.Name) else None
        if inherited is None and inherits:
            return None
        if inherited and inherits:
            parameters |= inherited.parameters
    return Signature(node.name, qualified.partition(".")[0], frozenset(parameters), _lineage(qualified))


@cached_for_each
def annotations(qualified: str) -> Mapping[str, str]:
    """The fields of a dataclass with their types as written, including those that it inherits."""
    found = _lookup(qualified)
    if found is None or not isinstance(node := found[1], ast.ClassDef):
        return {}
    fields = {
        name: kind for base in node.bases for name, kind in annotations(f"{found[0].name}.{last_name(base)}").items()
    }
    own = (each for each in node.body if isinstance(each, ast.AnnAssign))
    return fields | {last_name(each.target): ast.unparse(each.annotation) for each in own}


def constants(qualified: str) -> list[object]:
    """The values of an enumeration."""
    found = _lookup(qualified)
    values = [each.value for each in getattr(found[1], "body", ()) if isinstance(each, ast.Assign)] if found else []
    return [each.value for each in values if isinstance(each, ast.Constant)]
