"""Builds minimal edits that follow the layout and quotes around them. An empty list means "cannot be done"."""

import ast
import re
from dataclasses import replace

from diagnose.jobs.origins import InCommand, InFile, Origin, Origins
from diagnose.jobs.program import Argument, Located, Program, last_name
from diagnose.jobs.source import Edit

_ATOMS = (ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.List, ast.ListComp, ast.Constant)
_LEARNING_RATE = re.compile(r"(^|_)(lr|rate)$", re.IGNORECASE)
_TRAILING_COMMA = re.compile(r"[ \t]*,")
_REST_OF_LINE = re.compile(r"[ \t]*(#[^\r\n]*)?(?=[\r\n]|$)")


class Editor:
    def __init__(self, program: Program) -> None:
        self.program = program

    def _edit(self, near: ast.AST, start: int, end: int, text: str) -> list[Edit]:
        source = self.program.source(near)
        return [Edit(str(source.path), start, end, re.sub(r"\r\n|\r|\n", source.newline, text))]

    def _before_on_line(self, node: Located) -> str:
        source = self.program.source(node)
        return source.text[source.line_starts[node.lineno - 1] : self.program.span(node)[0]]

    def quote(self, text: str, near: ast.AST) -> str:
        """A string literal in the file's prevailing quotes."""
        source = self.program.source(near).text
        if source.count("'") > source.count('"') or not re.fullmatch(r"[\w<>|./ -]*", text):
            return repr(text)
        return f'"{text}"'

    def literal(self, value: object, near: ast.AST) -> str:
        if isinstance(value, list):
            return f"[{', '.join(self.literal(item, near) for item in value)}]"
        return self.quote(value, near) if isinstance(value, str) else repr(value)

    def operand(self, node: ast.expr) -> str:
        """The node's text, ready for a method call, a subscript or an operator."""
        text = self.program.text(node)
        return text if isinstance(node, _ATOMS) else f"({text})"

    def replace(self, node: Located, text: str) -> list[Edit]:
        return self._edit(node, *self.program.span(node), text)

    def append(self, node: ast.expr, suffix: str) -> list[Edit]:
        if not isinstance(node, _ATOMS):
            return self.replace(node, self.operand(node) + suffix)
        end = self.program.span(node)[1]
        return self._edit(node, end, end, suffix)

    def rename_callee(self, call: ast.Call, name: str) -> list[Edit]:
        end = self.program.span(call.func)[1]
        start = end - len(call.func.attr) if isinstance(call.func, ast.Attribute) else self.program.span(call.func)[0]
        return self._edit(call, start, end, name)

    def rename(self, argument: Argument, name: str) -> list[Edit]:
        start = self.program.span(argument.key)[0] + self.program.text(argument.key).index(argument.name)
        return self._edit(argument.key, start, start + len(argument.name), name)

    def remove(self, argument: Argument) -> list[Edit]:
        program, key = self.program, argument.key
        if isinstance(program.parent(key), ast.Subscript):
            return self.remove_statement(program.statement(key))
        end = program.span(key if isinstance(key, ast.keyword) else argument.value)[1]
        return self._remove_item(key, end)

    def remove_alias(self, alias: ast.alias) -> list[Edit]:
        statement = self.program.statement(alias)
        if isinstance(statement, ast.ImportFrom | ast.Import) and len(statement.names) == 1:
            return self.remove_statement(statement)
        return self._remove_item(alias, self.program.span(alias)[1])

    def remove_element(self, element: ast.expr) -> list[Edit]:
        return self._remove_item(element, self.program.span(element)[1])

    def _remove_item(self, first: Located, end: int) -> list[Edit]:
        source = self.program.source(first)
        text, start = source.text, self.program.span(first)[0]
        comma = _TRAILING_COMMA.match(text, end)
        end = comma.end() if comma else end
        rest = _REST_OF_LINE.match(text, end)
        if rest and not rest[1] and not self._before_on_line(first).strip():
            return self._edit(first, source.line_starts[first.lineno - 1], source.line_starts[source.line_at(end)], "")
        if comma:
            return self._edit(first, start, len(text) - len(text[end:].lstrip(" \t")), "")
        before = text[:start].rstrip(" \t")
        return self._edit(first, len(before) - 1 if before.endswith(",") else start, end, "")

    def remove_statement(self, statement: ast.stmt) -> list[Edit]:
        parent = self.program.parent(statement)
        alone = any(getattr(parent, block, None) == [statement] for block in ("body", "orelse", "finalbody"))
        if alone and not isinstance(parent, ast.Module):
            return self.replace(statement, "pass")
        return self._remove_item(statement, self.program.span(statement)[1])

    def add_keyword(self, call: ast.Call, name: str, value: str) -> list[Edit]:
        items: list[Located] = [*call.args, *call.keywords]
        if not items:
            closing = self.program.span(call)[1] - 1
            return self._edit(call, closing, closing, f"{name}={value}")
        return self._add_item(max(items, key=self.program.span), f"{name}={value}", self.program.span(call)[1] - 1)

    def add_parameter(self, function: ast.FunctionDef, parameter: str) -> list[Edit]:
        items: list[Located] = [*function.args.args, *function.args.defaults]
        end = max(self.program.span(item)[1] for item in items)
        return self._edit(function, end, end, f", {parameter}")

    def _add_item(self, last: Located, item: str, closing: int) -> list[Edit]:
        text = self.program.source(last).text
        end = self.program.span(last)[1]
        while (bracket := re.compile(r"\s*\)").match(text, end)) and bracket.end() <= closing:
            end = bracket.end()  # The last item is in parentheses of its own.
        indent = self._before_on_line(last)
        comma = _TRAILING_COMMA.match(text, end)
        rest = _REST_OF_LINE.match(text, comma.end() if comma else end)
        if indent.strip() or not rest:
            return self._edit(last, end, end, f", {item}")
        if comma:
            return self._edit(last, rest.end(), rest.end(), f"\n{indent}{item},")
        return self._edit(last, end, rest.end(), f",{rest.group()}\n{indent}{item}")

    def set_origin(self, origin: Origin, value: object) -> list[Edit]:
        match origin:
            case InCommand(command, name, is_switch=True) if isinstance(value, bool):
                return command.remove(name)  # The value is to change, and only the default is left.
            case InCommand(command, name):
                return command.set({name: value})
            case InFile(config, path):
                return config.change({path: value})
        return self.replace(origin, self.literal(value, origin))

    def _may_change_with(self, keyword: str, reader: ast.expr) -> bool:
        """Whether another use of a keyword's option may change too. A second batch size may, and a rate may not."""
        program = self.program
        holders = (
            each for each in program.ancestors(reader) if isinstance(each, ast.keyword | ast.JoinedStr | ast.stmt)
        )
        holder = next(holders)
        if isinstance(holder, ast.keyword):
            kind = keyword.rpartition("_")[2]
            return holder.arg == keyword or (kind != "steps" and (holder.arg or "").rpartition("_")[2] == kind)
        return not (isinstance(holder, ast.Assign) and _LEARNING_RATE.search(last_name(holder.targets[0])))

    def set_keyword(self, call: ast.Call | None, name: str, value: object) -> list[Edit]:
        """Give a keyword a constant value, where that is written if nothing else depends on it."""
        if call is None:
            return []
        literal, origins = self.literal(value, call), Origins(self.program)
        existing, origin = self.program.keywords(call).get(name), origins.of_keyword(call, name)
        if existing is None:
            return (self.set_origin(origin, value) if origin else []) or self.add_keyword(call, name, literal)
        if origin and all(
            self._may_change_with(name, each) for each in origins.readers(existing.value) if each is not existing.value
        ):
            return self.set_origin(origin, value)
        if isinstance(origin, InCommand):
            return []  # A constant here would silently override the user's own option.
        binding = self.program.definition(existing.value)
        constant = self.program.assigned_value(binding)
        if binding and isinstance(constant, ast.Constant) and len(self.program.uses(binding)) == 1:
            return self.replace(constant, literal)
        return self.replace(existing.value, literal)

    def set_entry(self, mapping: ast.expr, name: str, value: object) -> list[Edit]:
        """Give a key of a dict, wherever that is written, a constant value."""
        written = self.program.resolve(mapping)
        if existing := self.program.entries(mapping).get(name):
            return self.replace(existing.value, self.literal(value, mapping))
        if isinstance(written, ast.Call) and last_name(written) == "dict":
            return self.set_keyword(written, name, value)
        if not isinstance(written, ast.Dict):
            return []
        start = self.program.span(written)[0] + 1
        entry = f"{self.quote(name, written)}: {self.literal(value, written)}"
        return self._edit(written, start, start, entry + ", " * bool(written.keys))

    def insert_before(self, node: ast.AST, line: str) -> list[Edit]:
        statement = self.program.statement(node)
        indent = self._before_on_line(statement)
        if indent.strip() or getattr(statement, "decorator_list", None):
            return []
        start = self.program.span(statement)[0]
        return self._edit(statement, start, start, f"{line}\n{indent}")

    def insert_block_before(self, node: ast.AST, header: str, line: str) -> list[Edit]:
        indent = self._before_on_line(self.program.statement(node))
        step = "\t" if "\n\t" in self.program.source(node).text else "    "
        return self.insert_before(node, f"{header}\n{indent}{step}{line}")

    def enclose(self, node: ast.AST, header: str) -> list[Edit]:
        """Put a statement into a block such as `with ...:`. It only inserts, so other edits may touch the lines."""
        statement = self.program.statement(node)
        source, text = self.program.source(statement), self.program.text(statement)
        if re.search("\"\"\"|'''", text) or not (opening := self.insert_before(statement, header)):
            return []
        step = "\t" if "\t" in opening[0].text + text else "    "
        numbers = range(statement.lineno, statement.end_lineno or statement.lineno)
        starts = [source.line_starts[number] for number in numbers if source.lines[number].strip()]
        steps = [edit for start in starts for edit in self._edit(statement, start, start, step)]
        return [replace(opening[0], text=opening[0].text + step), *steps]

    def insert_after(self, node: ast.AST, line: str) -> list[Edit]:
        statement = self.program.statement(node)
        indent = self._before_on_line(statement)
        rest = _REST_OF_LINE.match(self.program.source(statement).text, self.program.span(statement)[1])
        if indent.strip() or not rest:
            return []
        return self._edit(statement, rest.end(), rest.end(), f"\n{indent}{line}")

    def imported(self, module: str, name: str, near: ast.AST) -> tuple[str, list[Edit]]:
        """How to spell `module.name` at `near`, and the edits that import it."""
        program = self.program
        visible = [
            alias
            for alias in program.nodes(ast.alias)
            if alias in program.bindings(alias.asname or alias.name.partition(".")[0], near)
        ]
        siblings = [alias for alias in visible if getattr(program.parent(alias), "module", None) == module]
        for alias in siblings:
            if alias.name == name:
                return alias.asname or name, []
        for alias in visible:
            if alias.name == module and isinstance(program.parent(alias), ast.Import):
                return f"{alias.asname or module}.{name}", []
        if siblings:
            following = next((alias for alias in siblings if alias.name > name), None)
            if following is None:
                return name, self._add_item(siblings[-1], name, closing=0)
            start, indent = program.span(following)[0], self._before_on_line(following)
            return name, self._edit(following, start, start, f"{name}, " if indent.strip() else f"{name},\n{indent}")
        outermost = [each for each in (near, *program.ancestors(near)) if isinstance(each, ast.stmt)][-1]
        line = f"from {module} import {name}"
        first = next((alias for alias in visible if isinstance(program.scope(alias), ast.Module)), None)
        return name, self.insert_after(first, line) if first else self.insert_before(outermost, line)

    def imported_together(self, module: str, names: list[str], near: ast.AST) -> tuple[list[str], list[Edit]]:
        """Like `imported`, with one new line for all of the names."""
        found = [self.imported(module, name, near) for name in names]
        edits = [edit for _, each in found for edit in each]
        if len(edits) == len(names) and all(f"from {module} import" in edit.text for edit in edits):
            edits = [replace(edits[0], text=edits[0].text.replace(names[0], ", ".join(names)))]
        return [spelling for spelling, _ in found], edits


def together(*parts: list[Edit]) -> list[Edit]:
    """All the edits, or none if any part cannot be done."""
    return [edit for part in parts for edit in part] if all(parts) else []
