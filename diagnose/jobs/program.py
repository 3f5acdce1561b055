"""Reads a job's syntax: follows names, constants and dicts across its modules, without running anything."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from diagnose.jobs.job import Job
from diagnose.jobs.modules import absolute_module
from diagnose.jobs.source import Source
from diagnose.records.evidence import Built, Site

N = TypeVar("N", bound=ast.AST)
Located = ast.expr | ast.stmt | ast.keyword | ast.alias | ast.arg
Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef, ast.Module)
_MAX_HOPS = 12


@dataclass(frozen=True)
class Argument:
    """A named value, wherever it is written: as a keyword, a dict entry or `options["name"] = value`."""

    name: str
    key: ast.keyword | ast.Constant
    value: ast.expr


def last_name(node: ast.AST) -> str:
    """`c` for `a.b.c` and for `a.b.c(...)`."""
    if isinstance(node, ast.Call):
        return last_name(node.func)
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def string_value(node: ast.AST | None) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


class Program:
    def __init__(self, job: Job) -> None:
        self.job = job
        named = {job.module or "": job.entry, **job.modules}
        self._modules = {source.tree: (name, source) for name, source in named.items()}
        self._nodes = [node for tree in self._modules for node in ast.walk(tree)]
        self._parents = {child: node for node in self._nodes for child in ast.iter_child_nodes(node)}

    def nodes(self, kind: type[N]) -> list[N]:
        return [node for node in self._nodes if isinstance(node, kind)]

    def parent(self, node: ast.AST) -> ast.AST | None:
        return self._parents.get(node)

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self._parents:
            node = self._parents[node]
            yield node

    def statement(self, node: ast.AST) -> ast.stmt:
        return next(each for each in (node, *self.ancestors(node)) if isinstance(each, ast.stmt))

    def scope(self, node: ast.AST) -> ast.AST:
        return next(each for each in self.ancestors(node) if isinstance(each, _SCOPES))

    def _module(self, node: ast.AST) -> tuple[str, Source]:
        return next(self._modules[each] for each in (node, *self.ancestors(node)) if isinstance(each, ast.Module))

    def source(self, node: ast.AST) -> Source:
        return self._module(node)[1]

    def site(self, node: Located) -> Site:
        return Site(str(self.source(node).path), node.lineno)

    def span(self, node: Located) -> tuple[int, int]:
        source = self.source(node)
        end = source.offset(node.end_lineno or node.lineno, node.end_col_offset or 0)
        return source.offset(node.lineno, node.col_offset), end

    def text(self, node: Located) -> str:
        start, end = self.span(node)
        return self.source(node).text[start:end]

    def calls(self, *names: str) -> list[ast.Call]:
        return [call for call in self.nodes(ast.Call) if self.callee(call) in names]

    def callee(self, call: ast.Call) -> str:
        """The called object's own name, whatever it was imported as."""
        return (self.qualified(call.func) or last_name(call)).rpartition(".")[2]

    def calls_at(self, site: Site | None) -> list[ast.Call]:
        """The calls that a frame on this line may be executing, outermost first."""
        return [
            call
            for call in self.nodes(ast.Call)
            if site and site.line in (call.lineno, call.func.end_lineno) and self.site(call).file == site.file
        ]

    def construction(self, built: Built | None) -> ast.Call | None:
        if built is None:
            return None
        return next((call for call in self.calls_at(built.site) if self.callee(call) == built.class_name), None)

    def function_at(self, site: Site | None) -> Function | None:
        """The function whose code object starts on this line."""
        for node in self._nodes:
            if site and isinstance(node, Function):
                first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
                if first == site.line and self.site(node).file == site.file:
                    return node
        return None

    @cached_property
    def _bindings(self) -> dict[tuple[ast.AST, str], list[ast.AST]]:
        bindings = defaultdict(list)
        for node in self._nodes:
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                name = node.id
            elif isinstance(node, ast.alias):
                name = node.asname or node.name.partition(".")[0]
            elif isinstance(node, ast.FunctionDef | ast.ClassDef):
                name = node.name
            elif isinstance(node, ast.arg):
                name = node.arg
            else:
                continue
            bindings[self.scope(node), name].append(node)
        return {key: sorted(nodes, key=lambda each: getattr(each, "lineno", 0)) for key, nodes in bindings.items()}

    def bindings(self, name: str, seen_from: ast.AST) -> list[ast.AST]:
        """The nodes that may have bound `name` when `seen_from` runs, in source order."""
        own_scope = self.scope(seen_from)
        statement = self.statement(seen_from)
        for scope in self.ancestors(seen_from):
            found = self._bindings.get((scope, name), [])
            if scope is own_scope:
                found = [
                    node
                    for node in found
                    if isinstance(node, ast.arg) or self.span(self.statement(node))[0] < self.span(statement)[0]
                ]
            elif isinstance(scope, ast.ClassDef):
                continue
            if found:
                return found
        return []

    def qualified(self, node: ast.AST) -> str | None:
        """The dotted import path of a name or attribute, such as `transformers.Trainer`."""
        if isinstance(node, ast.Attribute):
            base = self.qualified(node.value)
            return base and f"{base}.{node.attr}"
        found = self.bindings(node.id, node) if isinstance(node, ast.Name) else []
        if not found or not isinstance(alias := found[-1], ast.alias):
            return None
        statement = self._parents[alias]
        if isinstance(statement, ast.ImportFrom):
            importer, source = self._module(statement)
            return f"{absolute_module(statement, importer, source.path.name == '__init__.py')}.{alias.name}"
        return alias.name if alias.asname else alias.name.partition(".")[0]

    def definition(self, node: ast.AST) -> ast.AST | None:
        """The last binding of a name, in this module or in the user's module that it comes from."""
        module, _, name = (self.qualified(node) or "").rpartition(".")
        if module in self.job.modules:
            found = self._bindings.get((self.job.modules[module].tree, name), [])
        else:
            found = self.bindings(node.id, node) if isinstance(node, ast.Name) else []
        return found[-1] if found else None

    def assigned_value(self, target: ast.AST | None) -> ast.expr | None:
        statement = self._parents.get(target) if target else None
        return statement.value if isinstance(statement, ast.Assign | ast.AnnAssign) else None

    def resolve(self, node: ast.expr) -> ast.expr:
        """Follow names and constant dict lookups to the expression that gives the value."""
        for _ in range(_MAX_HOPS):
            following = self.assigned_value(self.definition(node))
            if isinstance(node, ast.Subscript) and (key := string_value(node.slice)):
                entry = self.entries(node.value).get(key)
                following = entry.value if entry else None
            if following is None:
                break
            node = following
        return node

    def keywords(self, call: ast.Call, hops: int = 0) -> dict[str, Argument]:
        """A call's named arguments, including those that `**options` brings in."""
        found: dict[str, Argument] = {}
        for keyword in call.keywords:
            if keyword.arg:
                found[keyword.arg] = Argument(keyword.arg, keyword, keyword.value)
            else:
                found |= self.entries(keyword.value, hops + 1)
        return found

    def entries(self, node: ast.expr, hops: int = 0) -> dict[str, Argument]:
        """The entries that a dict expression is known to have."""
        found: dict[str, Argument] = {}
        if hops > _MAX_HOPS:
            return found
        if isinstance(node, ast.Dict):
            for key, value in zip(node.keys, node.values, strict=True):
                if key is None:
                    found |= self.entries(value, hops + 1)
                elif isinstance(key, ast.Constant) and isinstance(key.value, str):
                    found[key.value] = Argument(key.value, key, value)
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == "dict":
            found = (self.entries(node.args[0], hops + 1) if node.args else {}) | self.keywords(node, hops)
        elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr):
            found = self.entries(node.left, hops + 1) | self.entries(node.right, hops + 1)
        elif isinstance(node, ast.Subscript) and (name := string_value(node.slice)):
            outer = self.entries(node.value, hops + 1).get(name)
            found = self.entries(outer.value, hops + 1) if outer else {}
        elif (target := self.definition(node)) and (assigned := self.assigned_value(target)):
            found = self._after_changes(self.entries(assigned, hops + 1), target, node, hops)
        return found

    def _after_changes(
        self, found: dict[str, Argument], target: ast.AST, use: ast.expr, hops: int
    ) -> dict[str, Argument]:
        for name in sorted(self.uses(target), key=lambda each: each.lineno):
            if self.scope(name) is self.scope(use) and name.lineno >= use.lineno:
                continue
            access = self._parents[name]
            outer = self._parents[access]
            if isinstance(access, ast.Subscript) and not isinstance(access.ctx, ast.Load):
                key, value = access.slice, self.assigned_value(access)
                if isinstance(key, ast.Constant) and isinstance(key.value, str) and value:
                    found[key.value] = Argument(key.value, key, value)
                elif isinstance(access.ctx, ast.Del):
                    found = _without(found, string_value(key))
            elif isinstance(access, ast.Attribute) and isinstance(outer, ast.Call):
                if access.attr == "update":
                    found |= (self.entries(outer.args[0], hops + 4) if outer.args else {}) | self.keywords(outer, hops)
                elif access.attr in ("pop", "clear"):
                    found = _without(found, string_value(outer.args[0]) if outer.args else None)
        return found

    @cached_property
    def _loads(self) -> dict[str, list[ast.Name]]:
        loads = defaultdict(list)
        for node in self.nodes(ast.Name):
            if isinstance(node.ctx, ast.Load):
                loads[node.id].append(node)
        return loads

    def uses(self, binding: ast.AST) -> list[ast.Name]:
        name = getattr(binding, "name", None) or last_name(binding)
        return [node for node in self._loads.get(name, []) if self.definition(node) is binding]

    def argument(self, call: ast.Call | None, name: str, position: int | None = None) -> ast.expr | None:
        if call is None:
            return None
        if named := self.keywords(call).get(name):
            return named.value
        if position is None or any(isinstance(each, ast.Starred) for each in call.args):
            return None
        return call.args[position] if position < len(call.args) else None

    def on_command_line(self, name: str) -> bool:
        return any(word.partition("=")[0].replace("-", "_") == f"__{name}" for word in self.job.arguments)

    def option_default(self, name: str) -> ast.expr | None:
        """The default of an argparse option or dataclass field that the command line does not override."""
        if self.on_command_line(name):
            return None
        for call in self.calls("add_argument"):
            if any((string_value(flag) or "").replace("-", "_") == f"__{name}" for flag in call.args):
                return self.argument(call, "default")
        for node in self.nodes(ast.AnnAssign):
            if last_name(node.target) == name and isinstance(self._parents[node], ast.ClassDef):
                return self.field_default(node)
        return None

    def field_default(self, field: ast.AnnAssign) -> ast.expr | None:
        """Also from dataclasses' `field(default=...)` and pydantic's `Field(default=...)`."""
        if isinstance(field.value, ast.Call) and last_name(field.value).lower() == "field":
            return self.argument(field.value, "default")
        return field.value

    def origin(self, node: ast.expr) -> ast.expr:
        """Like `resolve`, and on through `options.name` to that option's default."""
        node = self.resolve(node)
        default = self.option_default(node.attr) if isinstance(node, ast.Attribute) else None
        return self.resolve(default) if default else node


def _without(found: dict[str, Argument], key: str | None) -> dict[str, Argument]:
    """An unknown key could be any of them."""
    return {name: entry for name, entry in found.items() if key is not None and name != key}
