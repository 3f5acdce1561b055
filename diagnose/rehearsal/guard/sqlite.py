"""Redirects SQLite's databases, whether a path, a `file:` URI or a statement names them."""

import functools
import os
import re
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qs, quote, unquote, urlsplit

from diagnose.rehearsal.core import Hooks, Shadow
from diagnose.rehearsal.guard.files import prepare_write

_COMPANIONS = ("-wal", "-shm", "-journal")
_WRITE_VERSION, _USES_LOG = 18, b"\2"  # The byte of the header that says whether it has a write-ahead log.
_NAMES_FILE = r"(?:^|;)\s*(?:attach(?:\s+database)?|vacuum(?:\s+\w+)?\s+into)\s+"
_LITERAL = re.compile(rf"""({_NAMES_FILE})(['"])((?:\2\2|(?!\2).)*)\2""", re.I)
_PARAMETER = re.compile(rf"{_NAMES_FILE}\?", re.I)


def install(hooks: Hooks, shadow: Shadow) -> None:
    hooks.when_imported("sqlite3", functools.partial(_redirect, hooks, shadow))


def _redirect(hooks: Hooks, shadow: Shadow, sqlite3: Any) -> None:
    def connect(original: Any, database: Any, *args: Any, **kwargs: Any) -> Any:
        return original(_redirected(shadow, database), *args, **kwargs)

    def literal(found: re.Match[str]) -> str:
        start, mark, name = found.groups()
        return start + mark + str(_redirected(shadow, name.replace(mark * 2, mark))).replace(mark, mark * 2) + mark

    def execute(original: Any, runner: Any, sql: Any, *args: Any) -> Any:
        if isinstance(sql, str):
            if _PARAMETER.match(sql) and args and isinstance(args[0], list | tuple) and args[0]:
                args = ((_redirected(shadow, args[0][0]), *args[0][1:]),)
            sql = _LITERAL.sub(literal, sql)
        return original(runner, sql, *args)

    for module in (sqlite3, sqlite3.dbapi2):
        hooks.wrap(module, "connect")(connect)
    for owner in (sqlite3.Connection, sqlite3.Cursor):
        hooks.wrap(owner, "execute", "executescript")(execute)


def _redirected(shadow: Shadow, database: Any) -> Any:
    if not isinstance(database, str | bytes | os.PathLike):
        return database
    name = os.fsdecode(database)
    if not name.startswith("file:"):
        return _prepared(shadow, name, only_reads=False)
    uri = urlsplit(name)
    options = parse_qs(uri.query)
    if options.get("mode") == ["memory"] or options.get("vfs") == ["memdb"]:
        return name
    path = _prepared(shadow, unquote(uri.path), only_reads=options.get("mode") == ["ro"] or "immutable" in options)
    return f"file:{quote(path, safe='/:')}?{uri.query}"


def _prepared(shadow: Shadow, path: str, only_reads: bool) -> str:
    if path in ("", ":memory:"):
        return path
    if only_reads and not _has_log(path):
        return shadow.for_reading(path)
    companions = [path + suffix for suffix in _COMPANIONS if os.path.exists(path + suffix)]
    for each in (path, *companions):
        prepare_write(shadow, shadow.mirrored(each), keep=True)
    return shadow.mirrored(path)


def _has_log(path: str) -> bool:
    """Even a reader of such a database writes files beside it."""
    with suppress(OSError), open(path, "rb") as file:
        return file.read(_WRITE_VERSION + 1)[_WRITE_VERSION:] == _USES_LOG
    return False
