"""Reads presets.toml."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import resources
from typing import Any

from diagnose.memory.device.target import DEFAULT_CONTEXT, Rates, Target
from diagnose.records.sizes import GIB

NUMBER_TYPES = ("float32", "tf32", "float16", "bfloat16")
_TERA, _GIGA = 1e12, 1e9


@dataclass(frozen=True)
class Card:
    """A GPU, in the units that the head of presets.toml explains."""

    memory: float
    capability: Sequence[int]
    name: str | None = None
    context: float = DEFAULT_CONTEXT / GIB
    tflops: Mapping[str, float] = field(default_factory=dict)
    bandwidth: float | None = None
    link: float | None = None
    host_link: float = 32  # PCIe 4.0.
    power_limited: bool = False
    measured: bool = False
    aliases: Sequence[str] = ()
    driver_names: Sequence[str] = ()
    sources: Mapping[str, str] = field(default_factory=dict)

    @property
    def rates(self) -> Rates | None:
        if not (self.tflops and self.bandwidth):
            return None
        return Rates(
            **{name: self.tflops.get(name, self.tflops["float32"]) * _TERA for name in NUMBER_TYPES},
            bandwidth=self.bandwidth * _GIGA,
            link=(self.link or self.host_link) * _GIGA,
            host_link=self.host_link * _GIGA,
            is_power_limited=self.power_limited,
            is_measured=self.measured,
        )

    def target(self, key: str) -> Target:
        major, minor = self.capability
        memory, context = round(self.memory * GIB), round(self.context * GIB)
        return Target("cuda", self.name or key, memory, capability=(major, minor), context=context, rates=self.rates)


@cache
def _tables() -> dict[str, dict[str, Any]]:
    return tomllib.loads(resources.files(__package__).joinpath("presets.toml").read_text(encoding="utf-8"))


def built_in_cards() -> dict[str, Card]:
    return {key: Card(**facts) for key, facts in _tables()["gpu"].items()}


def mac_working_sets() -> dict[int, float]:
    """By RAM, both in GiB."""
    return {int(ram): facts["working_set"] for ram, facts in _tables()["mac"].items()}


def mac_caps() -> dict[int, list[float]]:
    """The default "max allowed" on older and on newer macOS by RAM, both in GiB."""
    return {int(ram): facts["caps"] for ram, facts in _tables()["mac"].items()}
