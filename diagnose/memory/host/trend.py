"""Extends a quantity that was measured on growing shares of the data to all of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Point = tuple[float, float]  # A share of the data, and bytes.

_BENDS_BELOW = 0.75  # Of the slope before.
_REPEATS_ABOVE = 0.6  # Of the slope after.
_CLEAR_OF_NOISE = 5
_CONFIRMS = 0.25  # Of a slope, which the exact measure must show too.
_LEAST_ERROR = 0.05  # Rows outside the sample differ, and allocators round.


@dataclass(frozen=True)
class Trend:
    """`linear` growth is relied on. `unsure` growth is too faint, or is levelling off."""

    shape: Literal["flat", "linear", "unsure"]
    measured: float  # On the largest sample.
    estimate: float
    low: float
    high: float
    rise: float = 0  # From the sample before.
    slope: float = 0  # Bytes for all of the data.

    @property
    def firm(self) -> float:
        return self.estimate if self.shape == "linear" else self.measured

    @property
    def growth(self) -> float:
        return self.firm - self.measured


def _slope(first: Point, second: Point) -> float:
    return (second[1] - first[1]) / (second[0] - first[0])


def fit(points: Sequence[Point], noise: float, until: float = 1.0, exact: Sequence[Point] = ()) -> Trend:
    """A line through the two largest samples, since small ones reuse memory that was free anyway.

    Growth ends at the share `until`. `exact` is a measure without noise, which must agree with a faint rise.
    """
    share, measured = points[-1]
    remaining = min(until, 1.0) - share
    if len(points) < 2 or remaining <= 0:
        return Trend("flat", measured, measured, measured, measured)
    rise, slope = measured - points[-2][1], _slope(*points[-2:])
    is_faint = abs(rise) < _CLEAR_OF_NOISE * noise
    exact_slope = _slope(*exact[-2:]) if len(exact) > 1 else slope
    is_confirmed = bool(rise) and exact_slope / slope > _CONFIRMS
    # Only memory that is seen to be freed goes on falling.
    if abs(rise) <= noise or (is_faint and not is_confirmed) or (rise < 0 and not (exact and is_confirmed)):
        hidden = max(exact_slope, 0) * remaining
        return Trend("flat", measured, measured, measured, measured + hidden, rise)
    earlier = _slope(*points[-3:-1]) if len(points) > 2 else None
    error = abs(slope) * (_LEAST_ERROR + noise / abs(rise) / 2) + (0 if earlier is None else abs(slope - earlier) / 4)
    estimate, margin = measured + slope * remaining, min(error, abs(slope)) * remaining
    bends = earlier is not None and abs(slope) < _BENDS_BELOW * abs(earlier)
    is_repeated = earlier is not None and earlier / slope > _REPEATS_ABOVE
    if rise > 0 and (bends or ((is_faint or not is_confirmed) and not is_repeated)):
        return Trend("unsure", measured, estimate, measured, estimate + margin, rise, slope)
    return Trend("linear", measured, estimate, estimate - margin, estimate + margin, rise, slope)
