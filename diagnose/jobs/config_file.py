"""A file of settings as a source, so that findings point into it and fixes edit it."""

from __future__ import annotations

import ast
import codecs
import json
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from diagnose.jobs.files import likely_mistake, read_file
from diagnose.jobs.json_spans import Span, members
from diagnose.jobs.source import Edit, Source, splice
from diagnose.records.errors import UsageError
from diagnose.records.evidence import Site

if TYPE_CHECKING:
    from typing import Self

SUFFIXES = (".json", ".yaml", ".yml", ".toml")
MAX_BYTES = 2**20
MAX_DEPTH = 32
MAX_VALUES = 20_000  # An alias counts as all that it stands for.

REMOVED: Any = object()  # As a new value, it deletes the key.

KeyPath = tuple[str, ...]
Changes = Mapping[KeyPath, Any]


def value_at(values: Any, path: Sequence[str]) -> Any:
    """REMOVED if there is none."""
    for name in path:
        if isinstance(values, list) and name.isdigit() and int(name) < len(values):
            values = values[int(name)]
        else:
            values = values.get(name, REMOVED) if isinstance(values, dict) else REMOVED
    return values


def with_value(values: Any, path: Sequence[str], value: Any) -> Any:
    if not path:
        return value
    changed = dict(values) if isinstance(values, dict) else {}
    changed[path[0]] = with_value(changed.get(path[0]), path[1:], value)
    return {name: each for name, each in changed.items() if each is not REMOVED}


class ConfigFile(Source):
    """JSON, and what the other formats share with it. `values` is the mapping that it holds."""

    values: dict[str, Any]

    def _decode(self) -> str:
        # With its byte order spelt out, UTF-16 is written back as it was read.
        self._mark = codecs.BOM_UTF16_BE if self.raw.startswith(codecs.BOM_UTF16_BE) else b""
        self._encoding = "utf-16-be" if self._mark else json.detect_encoding(self.raw)
        try:
            text = self.raw.removeprefix(self._mark).decode(self._encoding)
            self.values = self._parse(text)
        except UnicodeDecodeError as error:
            line = self.raw.count(b"\n", 0, error.start) + 1
            raise UsageError(f"{self.path.name} is not Unicode text (line {line}). Save it as UTF-8.") from None
        except RecursionError:
            raise self._too_deep() from None
        if not isinstance(self.values, dict):
            raise UsageError(f"{self.path.name} holds no mapping of settings. Give the config file itself.")
        self._require_small()
        return text

    def _too_deep(self) -> UsageError:
        return UsageError(
            f"{self.path.name} is nested too deeply: the limit is {MAX_DEPTH} levels. Give a plain file of settings."
        )

    def _too_many(self) -> UsageError:
        return UsageError(
            f"{self.path.name} holds over {MAX_VALUES:,} values, with aliases counted in full. "
            "Give a plain file of settings."
        )

    def _require_small(self) -> None:
        level: list[Any] = [self.values]
        count = 0
        for _ in range(MAX_DEPTH + 1):
            holders = (each.values() if isinstance(each, dict) else each for each in level)
            found: list[Any] = [value for holder in holders for value in holder]
            if (count := count + len(found)) > MAX_VALUES:
                raise self._too_many()
            level = [each for each in found if isinstance(each, dict | list)]
        if level:
            raise self._too_deep()

    def _invalid(self, form: str, problem: object, text: str = "") -> UsageError:
        advice = likely_mistake(text, is_json=form == "JSON") or "Correct that first."
        return UsageError(f"{self.path.name} is not valid {form}: {str(problem)[:300]}. {advice}")

    def _parse(self, text: str) -> Any:
        try:
            return json.loads(text)
        except ValueError as error:
            raise self._invalid("JSON", error, text) from None

    @cached_property
    def code(self) -> str:
        return self.text

    @cached_property
    def tree(self) -> ast.Module:
        return ast.Module([], [])

    def edited(self, edits: Sequence[Edit]) -> Self:
        return type(self)(self.path, self._mark + splice(self.text, edits).encode(self._encoding))

    def _edit(self, span: Span, text: str) -> Edit:
        return Edit(str(self.path), *span, text)

    def _start(self, path: KeyPath) -> int:
        return self._members(path[:-1])[path[-1]][1][0] if path else self.text.index("{")

    def _members(self, path: KeyPath) -> dict[str, tuple[Span, Span]]:
        """The key and the value of each entry that is written in the mapping at this path."""
        return members(self.text, self._start(path)) if isinstance(value_at(self.values, path), dict) else {}

    def _offset(self, path: KeyPath) -> int:
        return self._members(path[:-1])[path[-1]][0][0]

    def site(self, *path: str) -> Site | None:
        """Where a key is written. A key inside a list gets the line of the list's own key."""
        if value_at(self.values, path) is REMOVED:
            return None
        end = next((n for n in range(1, len(path)) if isinstance(value_at(self.values, path[:n]), list)), len(path))
        return Site(str(self.path), self.line_at(self._offset(path[:end])))

    def rename(self, name: str, new: str, inside: Sequence[str] = ()) -> list[Edit]:
        start, end = self._members(tuple(inside))[name][0]
        return [self._edit((start, end), self.text[start:end].replace(name, new))]

    def set(self, values: Mapping[str, Any], inside: Sequence[str] = ()) -> list[Edit]:
        return self.change({(*inside, name): value for name, value in values.items()})

    def change(self, changes: Changes) -> list[Edit]:
        """Empty unless the edited file really holds the new values. Missing mappings on a path are made."""
        by_mapping: dict[KeyPath, dict[str, Any]] = {}
        for path, value in changes.items():
            if value_at(self.values, path) != value:
                depth = max(n for n in range(len(path)) if isinstance(value_at(self.values, path[:n]), dict))
                entries = by_mapping.setdefault(path[:depth], {})
                entries[path[depth]] = with_value(entries.get(path[depth]), path[depth + 1 :], value)
        try:
            edits = self._edits(by_mapping)
            values = self.edited(edits).values
        except (UsageError, ValueError):
            return []
        return edits if all(value_at(values, path) == value for path, value in changes.items()) else []

    def _edits(self, by_mapping: Mapping[KeyPath, Mapping[str, Any]]) -> list[Edit]:
        """A new key follows another that changes with it, or else the last one."""
        edits = []
        for path, entries in by_mapping.items():
            found = self._members(path)
            new = {name: value for name, value in entries.items() if name not in found and value is not REMOVED}
            for name in filter(found.__contains__, entries):
                is_removed = entries[name] is REMOVED
                edits.append(self._removal(path, name) if is_removed else self._replacement(path, name, entries[name]))
            kept = [name for name in found if entries.get(name) is not REMOVED] or list(found)
            if new:
                after = max([name for name in kept if name in entries] or kept, key=found.__getitem__, default=None)
                edits.append(self._insertion(path, after, new))
        return edits

    def _written(self, value: Any) -> str:
        return json.dumps(value)

    def _entry(self, name: str, value: Any) -> str:
        return f"{self._written(name)}: {self._written(value)}"

    def _replacement(self, path: KeyPath, name: str, value: Any) -> Edit:
        return self._edit(self._members(path)[name][1], self._written(value))

    def _removal(self, path: KeyPath, name: str) -> Edit:
        found = self._members(path)
        (start, _), (_, end) = found[name]
        before = [value[1] for _, value in found.values() if value[1] <= start]
        after = [key[0] for key, _ in found.values() if key[0] >= end]
        return self._edit((max(before), end) if before else (start, min(after, default=end)), "")

    def _insertion(self, path: KeyPath, after: str | None, new: Mapping[str, Any]) -> Edit:
        entries = [self._entry(name, value) for name, value in new.items()]
        if after is None:
            return self._edit((self._start(path) + 1,) * 2, ", ".join(entries))
        (start, _), (_, end) = self._members(path)[after]
        gap = re.search(r"(\r\n|\r|\n)[ \t]*\Z", self.text[:start])
        return self._edit((end, end), "".join(f",{gap[0] if gap else ' '}{entry}" for entry in entries))


def read_config(path: Path, name: str) -> ConfigFile:
    raw = read_file(path, name, MAX_BYTES, "No config is that large. Give the config file itself.")
    if not raw.strip():
        raise UsageError(f"{name} is empty. Give the file that holds the settings.")
    if path.suffix.lower() == ".json":
        return ConfigFile(path.resolve(), raw)
    # Their libraries are slow to import, and few checks need them.
    if path.suffix.lower() == ".toml":
        from diagnose.jobs.toml_file import TomlFile

        return TomlFile(path.resolve(), raw)
    from diagnose.jobs.yaml_file import YamlFile

    return YamlFile(path.resolve(), raw)
