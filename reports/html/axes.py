"""Scales with round ticks, and a unit in their title."""

import math
from dataclasses import dataclass

from diagnose.records.sizes import GIB, KIB, MIB, TIB, format_size

_MOST_TICKS = 6
_HEADROOM = 1.2
_FAR = 4  # A limit that is this many times the peak would flatten the picture.
_SIZE_UNITS = (("TiB", TIB), ("GiB", GIB), ("MiB", MIB), ("KiB", KIB), ("bytes", 1))
_TIME_UNITS = (("days", 86400), ("hours", 3600), ("minutes", 60), ("seconds", 1))


@dataclass(frozen=True)
class Axis:
    title: str
    high: float
    labels: dict[float, str]
    low: float = 0  # Above 0, the scale is logarithmic.

    def at(self, value: float) -> float:
        if self.low:
            return percent(math.log(max(value, self.low) / self.low), math.log(self.high / self.low))
        return percent(value, self.high)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        return [(self.at(value), label) for value, label in self.labels.items()]


def percent(part: float, whole: float) -> float:
    return round(min(max(100 * part / whole, 0), 100), 2) if whole > 0 else 0


def counts(title: str, high: float, unit: int = 1, whole: bool = True) -> Axis:
    high = max(high, 1 if whole else 0.001)
    least = max(high / unit / _MOST_TICKS, whole)
    power = 10.0 ** math.floor(math.log10(least))
    step = next(each * power for each in (1, 2, 5, 10, 20) if each * power >= least)
    values = (number * step for number in range(int(high / unit / step + 1e-9) + 1))
    return Axis(title, high, {value * unit: _short(value, step) for value in values})


def rates(title: str, high: float) -> Axis:
    """For numbers far below 1, with room above the highest."""
    high = high or 1e-3
    unit = 10.0 ** math.floor(math.log10(high))
    values = counts(title, 1.08 * high / unit, whole=False).labels
    return Axis(title, 1.08 * high, {value * unit: f"{value * unit:.2g}".replace("e-0", "e-") for value in values})


def _short(value: float, step: float) -> str:
    for suffix, size in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if value >= size and step >= 1e4:
            return f"{value / size:g}{suffix}"
    return f"{value:,g}"


def _in_units(what: str, high: float, units: tuple[tuple[str, int], ...], whole: bool) -> Axis:
    name, unit = next(((name, unit) for name, unit in units if high >= 2 * unit), units[-1])
    return counts(f"{what} ({name})", high, unit, whole=whole and unit == 1)


def sizes(what: str, high: float) -> Axis:
    return _in_units(what, high, _SIZE_UNITS, whole=True)


def memory(what: str, peak: float, limit: float | None) -> Axis:
    return sizes(what, max(peak, limit if limit and limit < _FAR * peak else 0) * _HEADROOM)


def time(what: str, seconds: float) -> Axis:
    return _in_units(what, seconds, _TIME_UNITS, whole=False)


def log_sizes(what: str, low: float, high: float) -> Axis:
    low, high = max(low, 1) / 1.5, max(high, low, 1) * 1.5
    powers = range(math.ceil(math.log2(low)), math.floor(math.log2(high)) + 1)
    shown = powers[:: len(powers) // _MOST_TICKS + 1]
    return Axis(f"{what} (bytes, logarithmic)", high, {2**power: format_size(2**power) for power in shown}, low)


def log_counts(title: str, high: float) -> Axis:
    powers = range(math.floor(math.log10(max(high, 1))) + 1)
    shown = powers[:: len(powers) // _MOST_TICKS + 1]
    labels: dict[float, str] = {10**power: _short(10**power, 10**power) for power in shown}
    if len(shown) == 1:
        labels |= {value: str(value) for value in (2, 5) if value <= high}
    return Axis(f"{title} (logarithmic)", max(high, 1) * 1.3, labels, 0.5)
