"""Defaults from `[tool.diagnose]` in the nearest pyproject.toml."""

import tomllib
from pathlib import Path

from pydantic import BaseModel, ConfigDict, PositiveFloat, ValidationError

from diagnose.errors import UsageError
from diagnose.rehearsal.client import DEFAULT_TIMEOUT


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    select: list[str] = []
    ignore: list[str] = []
    format: str = "text"
    timeout: PositiveFloat = DEFAULT_TIMEOUT
    substitute: dict[str, str] = {}


def load_settings(start: Path) -> Settings:
    path = next((path for folder in (start, *start.parents) if (path := folder / "pyproject.toml").is_file()), None)
    if path is None:
        return Settings()
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig")).get("tool", {}).get("diagnose", {})
        settings = Settings.model_validate(table)
    except ValidationError as error:
        first = error.errors()[0]
        raise UsageError(
            f"{path}: [tool.diagnose] {'.'.join(map(str, first['loc']))}: {first['msg']}. "
            f"The settings are: {', '.join(Settings.model_fields)}."
        ) from None
    except (OSError, ValueError) as error:
        raise UsageError(f"{path} cannot be read: {error}. Correct it, or run from another folder.") from None
    settings.substitute = {name: str(path.parent / Path(to).expanduser()) for name, to in settings.substitute.items()}
    return settings
