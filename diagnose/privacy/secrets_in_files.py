"""The secrets that a job's own files hold, however many lines lie between a name and its value."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from diagnose.jobs.config_file import SUFFIXES, ConfigFile, read_config
from diagnose.jobs.job import Job
from diagnose.jobs.source import Source
from diagnose.privacy.settings_files import settings_files
from diagnose.records.errors import UsageError
from diagnose.secrets.forms import secrets_in, without_columns
from diagnose.secrets.names import is_secret

_SETTING_LINE = re.compile(r"""^\s*(?:export\s+)?(\w+)\s*=\s*(["']?)(.*?)\2\s*(?:\s#.*)?$""", re.MULTILINE)
_LOGINS = ("login", "save_token")
_LOOK_UPS = ("get", "getenv", "setdefault", "putenv", "add_argument", "option")
_WRAPPERS = ("str", "SecretStr", "field", "Field")


def secrets_of(job: Job) -> Iterator[str]:
    for source in job.sources.values():
        yield from _in_source(source)
    for path in settings_files(job):
        with suppress(OSError, UsageError):
            yield from _in_source(read_config(path, path.name)) if path.suffix in SUFFIXES else _in_lines(path)


def _in_source(source: Source) -> Iterator[str]:
    if isinstance(source, ConfigFile):
        yield from without_columns(_in_settings("", source.values))
    yield from secrets_in("".join(source.lines))
    yield from without_columns(_Code(source.tree).secrets())


def _in_settings(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _in_settings(f"{name}.{key}" if key in ("key", "token") else str(key), each)
    elif isinstance(value, list):
        for each in value:
            yield from _in_settings(name, each)
    elif is_secret(name, str(value)):
        yield name, str(value)


def _in_lines(path: Path) -> Iterator[str]:
    for name, _, value in _SETTING_LINE.findall(path.read_text(errors="replace")):
        yield from secrets_in(value)
        if is_secret(name, value, is_variable=True):
            yield value


def _name(node: ast.expr | None) -> str:
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.Constant(value=str(name)):
            return name
        case ast.Subscript(slice=key):
            return _name(key)
    return ""


class _Code:
    def __init__(self, tree: ast.Module) -> None:
        self._bindings = [each for node in ast.walk(tree) for each in self._bound_by(node)]
        self._constants: dict[str, list[str]] = {}
        for name, value in self._bindings:
            if isinstance(value, ast.Constant) and isinstance(value.value, str):
                self._constants.setdefault(name, []).append(value.value)

    def secrets(self) -> Iterator[tuple[str, str]]:
        named = ((name, text) for name, value in self._bindings for text in self._texts(value))
        return (each for each in named if is_secret(*each))

    def _bound_by(self, node: ast.AST) -> Iterator[tuple[str, ast.expr | None]]:
        match node:
            case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
                yield from zip(map(_name, targets), values, strict=False)
            case ast.Assign(targets=targets, value=value):
                yield from ((_name(target), value) for target in targets)
            case ast.AnnAssign(target=target, value=given):
                yield _name(target), given
            case ast.keyword(arg=str(name), value=value):
                yield name, value
            case ast.Dict(keys=keys, values=values):
                yield from zip(map(_name, keys), values, strict=True)
            case ast.arguments(args=names, defaults=defaults, kwonlyargs=later, kw_defaults=later_defaults):
                yield from zip((each.arg for each in reversed(names)), reversed(defaults), strict=False)
                yield from zip((each.arg for each in later), later_defaults, strict=True)
            case ast.Call(func=function, args=[*_, last]) if _name(function) in _LOGINS:
                yield "password", last
            case ast.Call(func=function, args=[first, *_]) if _name(function) in _LOOK_UPS:
                options = [_name(each) for each in node.args if _name(each).startswith("--")]
                yield (options or [_name(first)])[0], node

    def _texts(self, node: ast.expr | None) -> Iterator[str]:
        """The strings that an expression may give, or is joined from."""
        parts: list[ast.expr] = []
        match node:
            case ast.Constant(value=str(text)):
                yield text
            case ast.Name(id=name):
                yield from self._constants.get(name, ())
            case ast.BoolOp(values=values):
                parts = values
            case ast.IfExp(body=one, orelse=other) | ast.BinOp(left=one, op=ast.Add(), right=other):
                parts = [one, other]
            case ast.Call(func=ast.Attribute(value=value, attr="strip" | "encode")):
                parts = [value]
            case ast.Call(func=function, args=given, keywords=keywords) if _name(function) in _LOOK_UPS + _WRAPPERS:
                parts = [each for each in given[_name(function) in _LOOK_UPS :] if not _name(each).startswith("-")]
                parts += [each.value for each in keywords if each.arg == "default"]
        for part in parts:
            yield from self._texts(part)
