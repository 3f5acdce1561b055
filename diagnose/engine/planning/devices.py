"""Which devices a plan is for, and what each costs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from diagnose.memory.device.cards import Card
from diagnose.memory.device.choice import choose_target, presets
from diagnose.memory.device.target import Target
from diagnose.records.errors import UsageError

# Those that are most often rented, by their memory.
DEFAULT_DEVICES = ("t4", "a10g", "l4", "rtx4090", "a100-40", "l40s", "a100-80", "h100", "h200", "b200")

Prices = Sequence[tuple[str, str | float]]


@dataclass(frozen=True)
class Device:
    label: str
    target: Target
    is_named: bool = True  # Otherwise it is the one that a check takes by itself.
    price: float | None = None


def split_names(values: Sequence[str]) -> list[str]:
    names = [name.strip() for value in values for name in value.split(",")]
    if "" in names:
        raise UsageError("--device has an empty name. List the devices with commas, as in --device t4,a100.")
    return names


def split_prices(values: Sequence[str]) -> Prices:
    pairs = [pair.partition("=") for value in values for pair in value.split(",")]
    if any(not name.strip() or not sign for name, sign, _ in pairs):
        raise UsageError(f"--price needs DEVICE=PER_HOUR, such as a100=1.50, and got {' '.join(values)!r}.")
    return [(name.strip(), price) for name, _, price in pairs]


def _price(name: str, given: str | float) -> float:
    try:
        price = math.nan if isinstance(given, bool) else float(given)
    except (TypeError, ValueError):
        price = math.nan
    if not 0 <= price < 1e12:
        raise UsageError(
            f"The price of {name} is {given!r}. Give what one GPU costs an hour as a plain number, such as {name}=1.50."
        )
    return price


def _card(target: Target) -> Target:
    """Without what the job adds to it."""
    return replace(target, count=None, torch_version=(0, 0))


class DeviceList:
    """Checks the names and the prices at once, before anything is read or rehearsed."""

    def __init__(self, names: Sequence[str], prices: Prices, own_cards: Mapping[str, Card]) -> None:
        self._own_cards = own_cards
        self.is_default = not names
        named = names or [*DEFAULT_DEVICES, *own_cards, *(name for name, _ in prices)]
        self._devices: dict[Target, Device] = {}
        for device in map(self._named, named):
            self._devices.setdefault(_card(device.target), device)
        for name, given in prices:
            card, price = _card(self._named(name).target), _price(name, given)
            if card not in self._devices:
                raise UsageError(f"There is a price for {name}, which is not in the plan. Add it to --device.")
            if self._devices[card].price not in (None, price):
                raise UsageError(f"There are two prices for {name}. Give one.")
            self._devices[card] = replace(self._devices[card], price=price)

    def _named(self, name: str) -> Device:
        target = choose_target(name, None, None, None, self._own_cards)
        assert target
        if target.kind == "ipu":
            raise UsageError("A plan compares GPUs. To size a job for IPUs, run: diagnose check INPUT --device ipu")
        if target.memory is None:
            raise UsageError(
                f"This machine has no {name} device, so its memory is not known. Name a card or a Mac, such as t4 or "
                "mac-24, or describe one under [tool.diagnose.devices.NAME] in pyproject.toml."
            )
        return Device(name, target)

    @property
    def named(self) -> list[Device]:
        return list(self._devices.values())

    def with_usual(self, usual: Target | None) -> list[Device]:
        """`usual` is what a check would take: this machine's GPU, or the one that the job or its settings name."""
        if not (usual and usual.memory and usual.kind in ("cuda", "mps")) or _card(usual) in self._devices:
            return self.named
        label = next((name for name, each in presets().items() if _card(each) == _card(usual)), usual.kind)
        return [Device(label, usual, is_named=False), *self.named]
