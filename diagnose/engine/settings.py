"""Defaults from `[tool.diagnose]` in the nearest pyproject.toml."""

import tomllib
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from diagnose.memory.device.cards import Card
from diagnose.memory.device.own_cards import read_cards
from diagnose.records.errors import UsageError
from diagnose.rehearsal.modes import DEFAULT_TIMEOUT


@dataclass
class Settings:
    select: list[str] = field(default_factory=list)
    ignore: list[str] = field(default_factory=list)
    device: str | None = None
    memory: str | None = None
    ram: str | None = None
    disk: str | None = None
    torch_version: str | None = None
    format: str = "text"
    timeout: float = DEFAULT_TIMEOUT
    substitute: dict[str, str] = field(default_factory=dict)
    devices: dict[str, Card] = field(default_factory=dict)  # The user's own, by name.

    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012


def settings_file(start: Path) -> Path | None:
    return next((path for folder in (start, *start.parents) if (path := folder / "pyproject.toml").is_file()), None)


def load_settings(start: Path) -> Settings:
    path = settings_file(start)
    if path is None:
        return Settings()
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig")).get("tool", {}).get("diagnose")
    except (OSError, ValueError) as error:
        raise UsageError(f"{path} cannot be read: {error}. Correct it, or run from another folder.") from None
    if isinstance(table, dict) and table.keys() & {"allow_unguarded", "allow-unguarded"}:
        raise UsageError(f"{path}: a file cannot switch the guard off. Remove that line, and pass --allow-unguarded.")
    devices = table.pop("devices", {}) if isinstance(table, dict) else {}
    settings = _validated(table, path) if table else Settings()
    settings.devices = read_cards(devices, str(path))
    if settings.timeout <= 0:
        raise UsageError(f"{path}: [tool.diagnose] timeout must be above 0 seconds.")
    settings.substitute = {name: str(path.parent / Path(to).expanduser()) for name, to in settings.substitute.items()}
    return settings


def _validated(table: Any, path: Path) -> Settings:
    from pydantic import TypeAdapter, ValidationError  # Slow to import, and most projects have no table.

    try:
        return TypeAdapter(Settings).validate_python(table)
    except ValidationError as error:
        first = error.errors()[0]
        raise UsageError(
            f"{path}: [tool.diagnose] {'.'.join(map(str, first['loc']))}: {first['msg']}. "
            f"The settings are: {', '.join(each.name for each in fields(Settings))}."
        ) from None
