"""The files that a script reads its options from, such as those that Hydra composes into one config."""

import ast
import posixpath
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from diagnose.jobs.command import Given
from diagnose.jobs.config_file import ConfigFile, KeyPath, read_config
from diagnose.jobs.program import Program, string_value
from diagnose.records.errors import UsageError

_PACKAGE = re.compile(r"\A(?:\s*#.*\n)*?\s*#\s*@package\s+(\S+)")
_DEEPEST = 8


@dataclass(frozen=True)
class Layer:
    config: ConfigFile
    place: KeyPath = ()  # Of its keys in the whole.


def hydra_layers(program: Program) -> list[Layer]:
    """The file that wins comes first."""
    job = program.job
    given = job.command.settings if job.command else {}

    def setting(call: ast.Call, name: str, short: str, position: int) -> str | None:
        typed = next((given[each].values for each in (name, short) if each in given), None)
        node = program.argument(call, name, position)
        return typed[0] if typed else string_value(node and program.resolve(node))

    for call in program.nodes(ast.Call):
        if program.qualified(call.func) == "hydra.main" and (name := setting(call, "config_name", "cn", 1)):
            folder = program.source(call).path.parent / (setting(call, "config_path", "cp", 0) or "")
            more = [
                job.cwd / each for option in ("config_dir", "cd") if option in given for each in given[option].values
            ]
            return _Composition([folder, *more], given).layers(name)
    return []


def targets_in(values: Any) -> Iterator[str]:
    """The names that `hydra.utils.instantiate` imports."""
    if isinstance(values, dict) and isinstance(values.get("_target_"), str):
        yield values["_target_"]
    for each in values.values() if isinstance(values, dict) else values if isinstance(values, list) else ():
        yield from targets_in(each)


class _Composition:
    def __init__(self, folders: list[Path], given: Mapping[str, Given]) -> None:
        self._folders = folders
        self._typed = {name: each.values[0] for name, each in given.items() if each.is_joined}
        self._added = [name for name, each in given.items() if each.words[0].text.startswith("+")]
        self._overridden: dict[str, Any] = {}

    def layers(self, name: str) -> list[Layer]:
        found: list[Layer] = []
        for _ in range(2):  # A later file may override the choice of an earlier one.
            found = list(self._composed(name, "", (), 0))
            for group in self._added:
                found += self._chosen(group, None, "", (), 0)
        return found[::-1]

    def _read(self, name: str) -> ConfigFile | None:
        for folder in self._folders:
            with suppress(UsageError):  # If it is really read, the rehearsal says what is wrong with it.
                return read_config(folder / f"{name.removesuffix('.yaml')}.yaml", name)
        return None

    def _composed(self, name: str, group: str, place: KeyPath, depth: int) -> Iterator[Layer]:
        if depth > _DEEPEST or (config := self._read(posixpath.join(group, name))) is None:
            return
        if header := _PACKAGE.match(config.text):
            place = _placed(header[1], (), group)
        defaults = config.values.get("defaults")
        defaults = defaults if isinstance(defaults, list) else []
        for entry in defaults + ["_self_"] * ("_self_" not in defaults):
            if entry == "_self_":
                yield Layer(config, place)
            elif isinstance(entry, str):
                path, at, package = entry.partition("@")
                folder, _, option = path.rpartition("/")
                folder = folder or "/" * path.startswith("/")
                yield from self._chosen(folder + at + package, option, group, place, depth, is_fixed=True)
            elif isinstance(entry, dict):
                for key, option in entry.items():
                    yield from self._chosen(key, option, group, place, depth)

    def _chosen(
        self, key: str, option: Any, parent: str, place: KeyPath, depth: int, is_fixed: bool = False
    ) -> Iterator[Layer]:
        written, _, package = key.rpartition(" ")[2].partition("@")
        group = posixpath.join(parent, written).strip("/")
        name = f"{group}@{package}" if package else group
        if key.startswith("override "):
            self._overridden[name] = option
            return
        option = option if is_fixed else self._typed.get(name, self._overridden.get(name, option))
        place = _placed(package or written.strip("/").replace("/", "."), place, group)
        for each in option if isinstance(option, list) else [option]:
            yield from self._composed(str(each), group, place, depth + 1) if each is not None else ()


def _placed(package: str, parent: KeyPath, group: str) -> KeyPath:
    parts = [each for each in package.replace("_group_", group.replace("/", ".")).split(".") if each]
    parts = [each for each in parts if each != "_here_"]
    return tuple(parts[1:]) if parts[:1] == ["_global_"] else (*parent, *parts)
