"""A TOML config. tomlkit keeps a file's layout but gives no positions, so those come from comparing its output."""

import difflib
import re
import tomllib
from collections.abc import Mapping, Sequence
from typing import Any

import tomlkit

from diagnose.jobs.config_file import REMOVED, ConfigFile, KeyPath, value_at
from diagnose.jobs.source import Edit, split_lines


def _common_start(first: str, second: str) -> str:
    return first[: next((n for n, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), len(second))]


class TomlFile(ConfigFile):
    def _parse(self, text: str) -> Any:
        try:
            return tomllib.loads(text)
        except ValueError as error:
            raise self._invalid("TOML", error, text) from None

    def _dumped(self, by_mapping: Mapping[KeyPath, Mapping[str, Any]]) -> str:
        document = tomlkit.parse(self.text)
        for path, entries in by_mapping.items():
            for name, value in entries.items():
                if value is REMOVED:
                    del value_at(document, path)[name]
                else:
                    value_at(document, path)[name] = value
        return re.sub(r"\r?\n", self.newline, tomlkit.dumps(document))

    def _offset(self, path: KeyPath) -> int:
        """A table is found by its first value."""
        while isinstance(inner := value_at(self.values, path), dict) and inner:
            path = (*path, next(iter(inner)))
        before, after = self._dumped({}), self._dumped({path[:-1]: {path[-1]: inner is not True}})
        line = before.count("\n", 0, len(_common_start(before, after)))
        return self.line_starts[min(line, len(self.lines) - 1)]

    def rename(self, name: str, new: str, inside: Sequence[str] = ()) -> list[Edit]:
        start = self._offset((*inside, name))
        found = re.compile(rf"\b{re.escape(name)}(?=[\"']?\s*=)").search(self.text, start)
        return [self._edit(found.span(), new)] if found else []

    def _edits(self, by_mapping: Mapping[KeyPath, Mapping[str, Any]]) -> list[Edit]:
        old, new = split_lines(self._dumped({})), split_lines(self._dumped(by_mapping))
        if [line.rstrip("\r\n") for line in old] != [line.rstrip("\r\n") for line in self.lines]:
            return []
        edits = []
        for tag, first, last, new_first, new_last in difflib.SequenceMatcher(None, old, new, False).get_opcodes():
            if tag != "equal":
                start, end, text = self.line_starts[first], self.line_starts[last], "".join(new[new_first:new_last])
                # The key is left out of the edit, since another fix may have renamed it.
                same = _common_start(self.text[start:end], text).rfind("=") + 1
                edits.append(self._edit((start + same, end), text[same:]))
        return edits
