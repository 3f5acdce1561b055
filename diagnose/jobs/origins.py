"""Follows an expression such as `config.train.batch_size` to where its value is written.

That is the command line, a key of a file, or the default of an option of argparse, click, tyro or a dataclass.
"""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass

from diagnose.jobs.command import CommandLine
from diagnose.jobs.config_file import REMOVED, ConfigFile, KeyPath, value_at
from diagnose.jobs.program import Program, last_name, string_value
from diagnose.jobs.source import Generated
from diagnose.records.evidence import Site

_MAX_HOPS = 8
_KEEP_THE_VALUE = ("int", "float", "str", "bool", "dict", "vars", "asdict", "to_container", "to_object")
_DECLARE = ("add_argument", "option")
_PARSE_A_FUNCTION = ("cli", "Fire", "run", "CLI")
_INTERPOLATION = re.compile(r"\$\{(\.*)([\w.]+)\}")


@dataclass(frozen=True)
class InCommand:
    command: CommandLine
    name: str
    is_switch: bool = False  # It takes no value.


@dataclass(frozen=True)
class InFile:
    config: ConfigFile
    path: KeyPath  # The key itself may be absent.


Origin = InCommand | InFile | ast.expr


def is_written(origin: Origin | None) -> bool:
    return value_at(origin.config.values, origin.path) is not REMOVED if isinstance(origin, InFile) else bool(origin)


@dataclass(frozen=True)
class _Option:
    names: list[str]  # As they are typed.
    default: ast.expr | None


class Origins:
    def __init__(self, program: Program) -> None:
        self._program, self._job = program, program.job

    def of(self, node: ast.expr) -> Origin | None:
        path = self._path(node)
        return self._at(path) if path else None

    def of_keyword(self, call: ast.Call, name: str) -> Origin | None:
        """Also where a section of a file gives the keywords: `f(**config.section)`, `instantiate(config.section)`."""
        if given := self._program.keywords(call).get(name):
            return self.of(given.value)
        sections = [each.value for each in call.keywords if each.arg is None]
        sections += call.args[:1] if self._program.callee(call) == "instantiate" else []
        for path in filter(None, map(self._path, sections)):
            if (section := self._in_files(path)) and isinstance(value_at(section.config.values, section.path), dict):
                return self._at((*path, name), is_exact=True) or InFile(section.config, (*section.path, name))
        return None

    def site(self, origin: Origin | None) -> Site | None:
        """None for a typed command line, which has no line to show."""
        match origin:
            case InCommand(command, name):
                return None if isinstance(command, Generated) else command.site_of(name)
            case InFile(config, path):
                return config.site(*path) or config.site(*path[:-1] or list(config.values)[:1])
        return self._program.site(origin) if origin else None

    def site_of(self, node: ast.expr) -> Site:
        return self.site(self.of(node)) or self._program.site(node)

    def readers(self, node: ast.expr) -> list[ast.expr]:
        """The expressions that give the same option as this one."""
        name, program = (self._path(node) or ("",))[-1], self._program
        nodes: list[ast.expr] = [*program.nodes(ast.Attribute), *program.nodes(ast.Subscript), *program.nodes(ast.Name)]
        named = [each for each in nodes if (last_name(each) or string_value(getattr(each, "slice", None))) == name]
        origin = self.of(node)
        return [each for each in named if isinstance(getattr(each, "ctx", 0), ast.Load) and self.of(each) == origin]

    def _path(self, node: ast.expr, hops: int = 0) -> KeyPath | None:
        """The names that lead to it from an object that is not known. None if it is no such look-up."""
        program = self._program
        if hops > _MAX_HOPS:
            return None
        match node:
            case (
                ast.Attribute(value=holder, attr=name)
                | ast.Subscript(value=holder, slice=ast.Constant(value=str(name)))
                | ast.Call(func=ast.Attribute(value=holder, attr="get"), args=[ast.Constant(value=str(name)), *_])
            ):
                if program.resolve(node) is not node:
                    return self._path(program.resolve(node), hops + 1)
                if stored := self._stored(node):
                    return self._path(stored, hops + 1)
                return None if (path := self._path(holder, hops)) is None else (*path, name)
            case ast.Call(args=[first, *_]) if last_name(node) in _KEEP_THE_VALUE:
                return self._path(first, hops + 1)
            case ast.Call():
                return None if last_name(node) == "from_pretrained" else ()
            case ast.Name():
                definition = program.definition(node)
                if isinstance(definition, ast.arg):
                    return self._of_parameter(definition, hops)
                if value := program.assigned_value(definition):
                    return self._path(value, hops + 1)
                return None if isinstance(definition, ast.alias) else ()
        return None

    def _stored(self, node: ast.expr) -> ast.expr | None:
        """What the job assigns to `self.name` or `config.name`, if it does so in one place."""
        program = self._program
        stores = [
            each
            for each in (program.nodes(ast.Attribute) if isinstance(node, ast.Attribute) else ())
            if isinstance(each.ctx, ast.Store)
            and each.attr == last_name(node)
            and program.text(each) == program.text(node)
        ]
        return program.assigned_value(stores[0]) if len(stores) == 1 else None

    def _of_parameter(self, parameter: ast.arg, hops: int) -> KeyPath | None:
        program = self._program
        function = program.scope(parameter)
        if not isinstance(function, ast.FunctionDef):
            return None
        if self._is_parsed(function):
            is_whole = self._is_class(parameter.annotation)
            return () if is_whole else (parameter.arg,)
        if any(last_name(each) == "main" for each in function.decorator_list):  # Hydra gives it the config.
            return ()
        is_method = isinstance(owner := program.parent(function), ast.ClassDef)
        calls = program.calls(getattr(owner, "name", "") if function.name == "__init__" else function.name)
        position = function.args.args.index(parameter) - is_method if parameter in function.args.args else None
        given = [program.argument(call, parameter.arg, position) for call in calls if position != -1]
        paths = {self._path(each, hops + 1) for each in given if each} or {()}
        return paths.pop() if len(paths) == 1 else None

    def _is_class(self, annotation: ast.expr | None) -> bool:
        return annotation is not None and isinstance(self._program.definition(annotation), ast.ClassDef)

    def _is_parsed(self, function: ast.FunctionDef) -> bool:
        """Its parameters are the options, as with click, typer, tyro and fire."""
        given = (call.args[0] for call in self._program.calls(*_PARSE_A_FUNCTION) if call.args)
        is_command = any(last_name(each) in ("command", "option") for each in function.decorator_list)
        return is_command or any(self._program.definition(each) is function for each in given)

    def _at(self, path: KeyPath, is_exact: bool = False, hops: int = 0) -> Origin | None:
        options = [] if is_exact else self._options(path)
        if found := self._in_command(path, options, is_exact):
            return found
        if in_file := self._in_files(path, is_exact):
            linked = _INTERPOLATION.fullmatch(str(value_at(in_file.config.values, in_file.path)))
            if linked and hops < _MAX_HOPS:
                start = path[: -len(linked[1])] if linked[1] else ()
                return self._at((*start, *linked[2].split(".")), True, hops + 1) or in_file
            return in_file
        default = options[0].default if len(options) == 1 else None
        resolved = self._program.resolve(default) if default else None
        return resolved if isinstance(resolved, ast.Constant | ast.UnaryOp) else None

    def _in_command(self, path: KeyPath, options: list[_Option], is_exact: bool) -> InCommand | None:
        if (command := self._job.command) is None or self._job.recipe:
            return None
        in_files = (start for start in range(len(path)) if self._in_files(path[start:], is_exact=True))
        last = 0 if is_exact else next(in_files, len(path) - 1)  # A key of a file is overridden by its whole name.
        names = [".".join(path[start:]) for start in range(last + 1)]
        names += [name for option in options for name in option.names]
        longer = [name for name in command.settings if name.endswith(f".{names[0]}")] if not is_exact else []
        names += longer if len(longer) == 1 and not self._in_files(path, is_exact=True) else []
        name = next(filter(command.settings.__contains__, names), None)
        return InCommand(command, name, not command.settings[name].values) if name else None

    def _in_files(self, path: KeyPath, is_exact: bool = False) -> InFile | None:
        """The first names of the path may only lead to the config, as in `self.config.batch_size`."""
        for start in range(1 if is_exact else len(path)):
            for file, place in self._job.layers:
                config, wanted = self._job.configs[file], path[start:]
                inside = wanted[len(place) :]
                if wanted[: len(place)] == place and value_at(config.values, inside) is not REMOVED:
                    return InFile(config, inside)
        return None

    def _options(self, path: KeyPath) -> list[_Option]:
        return list(self._declared(path[-1])) or self._fields(path) or list(self._parameters(path[-1]))

    def _declared(self, name: str) -> Iterator[_Option]:
        program = self._program
        for call in program.calls(*_DECLARE):
            written = [part for each in call.args if (text := string_value(each)) for part in text.split("/")]
            flags = [each.lstrip("-").replace("-", "_") for each in written if each.startswith("-")]
            long = [each.lstrip("-").replace("-", "_") for each in written if each.startswith("--")]
            named = [string_value(program.argument(call, "dest")), *(each for each in written if each.isidentifier())]
            if next(filter(None, [*named, *long, *flags]), None) == name:
                yield _Option(flags, program.argument(call, "default"))

    def _fields(self, path: KeyPath) -> list[_Option]:
        """Of dataclasses. Where several have the name, the field before it in the path tells which."""
        program = self._program
        fields = [each for each in program.nodes(ast.AnnAssign) if isinstance(program.parent(each), ast.ClassDef)]
        named = [each for each in fields if last_name(each.target) == path[-1]]
        holders = {last_name(each.annotation) for each in fields if (last_name(each.target),) == path[-2:-1]}
        named = [each for each in named if getattr(program.parent(each), "name", "") in holders] or named
        options = []
        for each in named:
            made = program.calls(getattr(program.parent(each), "name", ""))
            given = [value for call in made if (value := program.argument(call, path[-1]))]
            default = program.field_default(each)
            options.append(_Option([], given[0] if len(given) == 1 else None if given else default))
        return options

    def _parameters(self, name: str) -> Iterator[_Option]:
        for function in self._program.nodes(ast.FunctionDef):
            every = function.args
            pairs = [*zip(every.args[::-1], every.defaults[::-1], strict=False)]
            defaults = {
                each.arg: value for each, value in (*pairs, *zip(every.kwonlyargs, every.kw_defaults, strict=True))
            }
            if name in defaults and self._is_parsed(function):
                default = defaults[name]
                yield _Option(
                    [], self._program.argument(default, "default", 0) if isinstance(default, ast.Call) else default
                )
