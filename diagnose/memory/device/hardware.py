"""The hardware as a user names it: in options, in a config, or in pyproject.toml."""

from dataclasses import asdict, dataclass, replace


@dataclass(frozen=True)
class Hardware:
    device: str | None = None
    memory: str | None = None
    devices: int | None = None
    ram: str | None = None
    launcher: str | None = None
    ipu_config: str | None = None
    torch_version: str | None = None

    def over(self, defaults: "Hardware") -> "Hardware":
        """A default memory belongs to the default device."""
        if self.device and defaults.device not in (None, self.device):
            defaults = replace(defaults, memory=None)
        return replace(defaults, **{name: value for name, value in asdict(self).items() if value})

    @property
    def words(self) -> list[str]:
        """As options of the command."""
        given = {f"--{name.replace('_', '-')}": str(value) for name, value in asdict(self).items() if value}
        return [word for option, value in given.items() for word in (option, value)]
