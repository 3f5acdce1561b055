"""A config's values with the command line's on top. It reads them as typed, and remembers which were read."""

import difflib
import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from diagnose.jobs.command import CommandLine
from diagnose.jobs.config_file import REMOVED, ConfigFile, KeyPath, value_at, with_value
from diagnose.jobs.source import Edit, Generated
from diagnose.records.errors import UsageError
from diagnose.records.evidence import Site

_FLAGS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


def _path(key: str) -> KeyPath:
    return tuple(key.split("."))


def as_number(value: Any) -> int | float | None:
    """Also from text, which is what YAML makes of 5e-4."""
    try:
        number = float(value) if isinstance(value, str | int | float) and not isinstance(value, bool) else math.nan
    except (ValueError, OverflowError):
        return None
    return (int(number) if number.is_integer() else number) if math.isfinite(number) else None


def as_flag(value: Any) -> bool | None:
    return _FLAGS.get(str(value).strip().lower())


def _is_on(value: Any) -> bool:
    return bool(value) and as_flag(value) is not False


def did_you_mean(name: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(name.lower().replace("-", "_"), known, n=1)
    return f" Did you mean `{close[0]}`?" if close else ""


class Keys:
    """A key is a dotted path, such as `training.eval_steps` or `datasets.0.path`. A null counts as not given."""

    def __init__(self, name: str, file: ConfigFile | None, command: CommandLine) -> None:
        self.name, self.file, self.command = name, file, command
        self.values: dict[str, Any] = file.values if file else {}
        self._settings: dict[str, str] = {}  # Their names on the command line, by key.
        self._options: dict[str, str] = {}
        self._read: set[KeyPath] = set()

    def take_setting(self, name: str, key: str) -> None:
        words = self.command.settings[name].values
        value = list(words) if words[1:] else words[0] if words else True
        self.values = with_value(self.values, _path(key), None if value in ("null", "None") else value)
        self._settings[key] = name

    def take_option(self, name: str, key: str) -> None:
        self.values = with_value(self.values, _path(key), self.command.options[name].values[0])
        self._options[key] = name

    def is_from_command(self, key: str) -> bool:
        return any(f"{key}.".startswith(f"{each}.") for each in (*self._settings, *self._options))

    def is_written(self, key: str) -> bool:
        """Even as a null."""
        return value_at(self.values, _path(key)) is not REMOVED

    def peek(self, key: str) -> Any:
        value = value_at(self.values, _path(key) if key else ())
        return None if value is REMOVED else value

    def is_on(self, key: str) -> bool:
        """It has a value that does not say false. The command line gives every value as text."""
        return _is_on(self.peek(key))

    def get(self, key: str, default: Any = None) -> Any:
        self._read.add(_path(key))
        return default if (value := self.peek(key)) is None else value

    def site(self, key: str) -> Site | None:
        if self.is_from_command(key):
            return self.command.site_of(self._settings[key]) if key in self._settings else self.command.site
        return self.file.site(*_path(key)) if self.file else None

    def error(self, key: str, problem: str) -> UsageError:
        site = self.site(key)
        name = self.command.path.name if self.is_from_command(key) else self.name
        is_typed = isinstance(self.command, Generated) and site == self.command.site
        where = "The command line" if is_typed else f"{name}:{site.line}" if site else self.name
        return UsageError(f"{where}: {problem}")

    def bad(self, key: str, allowed: str, hint: str = "") -> UsageError:
        value = self.peek(key)
        shown = "a list" if isinstance(value, list) else "a mapping" if isinstance(value, dict) else repr(value)[:60]
        return self.error(key, f"`{key}` must be {allowed}, and is {shown}.{hint or ' Correct that first.'}")

    def text(self, key: str) -> str | None:
        value = self.get(key)
        if isinstance(value, list | dict):
            raise self.bad(key, "a single value")
        return None if value is None else "no" if value is False else str(value)

    def number(self, key: str) -> int | float | None:
        if (value := self.get(key)) is not None and as_number(value) is None:
            raise self.bad(key, "a number")
        return as_number(value)

    def whole(self, key: str, least: float = 1) -> int | None:
        number = as_number(self.get(key))
        if self.get(key) is not None and not (isinstance(number, int) and number >= least):
            raise self.bad(key, "a whole number" + f" from {least}" * math.isfinite(least))
        return None if number is None else int(number)

    def flag(self, key: str, default: bool = False) -> bool:
        if (flag := as_flag(self.get(key, default))) is None:
            raise self.bad(key, "true or false")
        return flag

    def choice(self, key: str, allowed: Collection[str]) -> str | None:
        if (text := self.text(key)) is not None and text not in allowed:
            raise self.bad(key, f"one of {', '.join(allowed)}", did_you_mean(text, allowed))
        return text

    def names(self, key: str) -> list[str]:
        """A list, or text with commas."""
        value = self.get(key, [])
        items = value if isinstance(value, list) else value.split(",") if isinstance(value, str) else [value]
        if any(isinstance(each, list | dict | None) for each in items):
            raise self.bad(key, "a name or a list of names")
        return [name for each in items if (name := str(each).strip())]

    def inside(self, key: str) -> list[str]:
        """The keys of a mapping."""
        if not isinstance(section := self.peek(key) or {}, dict):
            raise self.bad(key, "a mapping")
        return list(section)

    def items(self, key: str) -> list[str]:
        """The keys that stand for the mappings in a list."""
        value = self.peek(key) or []
        if not isinstance(value, list) or not all(isinstance(each, dict) for each in value):
            raise self.bad(key, "a list of mappings")
        return [f"{key}.{number}" for number in range(len(value))]

    def unread(self, path: KeyPath = ()) -> Iterator[str]:
        """Those that are switched on or have a value."""
        holder = value_at(self.values, path)
        for name, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
            here = (*path, str(name))
            if here in self._read or not _is_on(value):
                continue
            if isinstance(value, dict | list) and any(each[: len(here)] == here for each in self._read):
                yield from self.unread(here)
            else:
                yield ".".join(here)

    def change(self, changes: Mapping[str, Any], section: str) -> list[Edit]:
        """If one of the values came from the command line, they all go there: the file is right for its own."""
        if self.file and not any(map(self.is_from_command, changes)):
            return self.file.change({_path(key): value for key, value in changes.items()})
        options = {self._options[key]: value for key, value in changes.items() if key in self._options}
        edits, settings = [], {}
        for key, value in changes.items():
            name = self._settings.get(key, key.removeprefix(section))
            if value is REMOVED and key in self._settings:
                edits += self.command.remove(name)
            elif key not in self._options:
                settings[name] = "null" if value is REMOVED else value
        return edits + self.command.set(settings, options)

    def rename(self, key: str, new: str) -> list[Edit]:
        if key in self._settings:
            return self.command.rename(self._settings[key], new)
        *inside, name = _path(key)
        try:
            return self.file.rename(name, new, inside) if self.file else []
        except KeyError:  # It is merged in from another mapping.
            return []
