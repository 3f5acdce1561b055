"""Each section of a trace against the device's limit: whether it fits, what would, and why it does not."""

import functools
import math
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from diagnose.memory.device.forecast import Factor, Forecast, Peak, forecast_of
from diagnose.memory.device.limits import MARGIN
from diagnose.memory.device.shape import Shape
from diagnose.memory.device.trace import Batch, Group, Section
from diagnose.probe import Case, Effect
from diagnose.records.result import Severity
from diagnose.records.sizes import format_size

Cause = Literal["model", "batch", "long rows", "evaluation batch", "graph", "predictions", "kept", "lowered cap"]

ROOM_TO_AIM_FOR = 0.9  # Of the safe room. The rest is left for the gaps between an allocator's blocks.
TIGHT_SHARE = 0.98  # Where nothing fits with room to spare.
_GATHERED = ("kept", "predictions")
_OUTLIER = 1.5
_MAX_ROWS = 2**16
MAX_LENGTH = 2**17


def _not_gathered(group: Group) -> float:
    return group.category not in _GATHERED


@dataclass(frozen=True, eq=False)
class Load:
    forecast: Forecast
    peak: Peak
    subject: str  # The same for sections that come from one line.

    @property
    def section(self) -> Section:
        return self.peak.section

    @property
    def shape(self) -> Shape:
        shape = self.section.shape
        return shape if shape and shape.rows else Shape(1)

    @property
    def room(self) -> float:
        """What it can count on: the device's limit, less our margin of error."""
        return self.forecast.limits.safe_room

    @functools.cached_property
    def own_peak(self) -> int:
        """The peak without what is gathered over many batches."""
        return self.estimate(self.shape)

    def estimate(self, shape: Shape, *factors: Factor) -> int:
        return self.forecast.estimate(self.peak, shape, [_not_gathered, *factors])

    def floor(self, *factors: Factor) -> int:
        """What stays however small the batch."""
        return self.estimate(
            self.shape, lambda group: group.section != self.peak.number or not any(group.growth), *factors
        )

    def fits(self, shape: Shape, *factors: Factor, share: float = ROOM_TO_AIM_FOR) -> bool:
        largest = self.forecast.largest(self.peak, shape, [_not_gathered])
        return largest < self.forecast.limits.largest_buffer and self.estimate(shape, *factors) <= self.room * share

    def most_rows(self) -> int:
        """The largest batch that fits with room to spare, unless only the traced batch or a single row fits."""
        roomy = largest_passing(lambda rows: self.fits(self.shape._replace(rows=rows)), _MAX_ROWS, self.shape.rows)
        tight = (rows for rows in (1, self.shape.rows) if self.fits(self.shape._replace(rows=rows), share=1))
        if self.peak.is_tight and not self.cause:
            return min(roomy, self.shape.rows - 1)
        return max(roomy, max(tight, default=0))

    def longest_that_fits(self) -> int:
        """The most tokens that inputs and targets may each have, at this batch size."""

        def fits(length: int) -> bool:
            return self.fits(Shape(self.shape.rows, *(length if each else 0 for each in self.shape[1:])))

        return largest_passing(fits, MAX_LENGTH, max(*self.shape[1:], 1))

    def cut_to(self, length: int) -> Shape:
        return Shape(self.shape.rows, min(self.shape.length, length), min(self.shape.target, length))

    @property
    def typical_shape(self) -> Shape:
        shapes = self.section.data.shapes if self.section.data else []
        return Shape(*map(statistics.median_high, zip(*shapes, strict=True))) if shapes else self.shape

    def first_failing(self) -> Batch | None:
        records = self.section.data.records if self.section.data and self.section.data.seeded else []
        return next((batch for batch in records if not self.fits(batch.shape, share=1 / (1 - MARGIN))), None)

    @functools.cached_property
    def cause(self) -> Cause | None:
        """Why it does not fit, or None if it does."""
        forecast, section = self.forecast, self.section
        if not forecast.overflows(self.peak):
            return None
        if forecast.fits_under_default_cap(self.peak):
            return "lowered cap"
        if self.floor() > self.room * (TIGHT_SHARE if section.kind == "training" else 1):
            return "model"
        if section.kind != "training" and section.builds_graph and not section.trainer:
            return "graph"
        if self.fits(self.shape, share=1):
            return "kept" if self.peak.categories["kept"] > self.peak.categories["predictions"] else "predictions"
        if section.kind != "training":
            return "model" if section.kind == "loading" else "evaluation batch"
        settings = section.trainer.arguments if section.trainer else {}
        if settings.get("auto_find_batch_size") and self.fits(self.shape._replace(rows=1)):
            return None
        typical = self.typical_shape
        is_outlier = sum(self.shape[1:]) > _OUTLIER * sum(typical[1:]) and self.fits(typical)
        return "long rows" if is_outlier else "batch"

    @property
    def severity(self) -> Severity:
        """A job that is only close to the limit may yet fit, and a Mac swaps long before torch refuses."""
        limits = self.forecast.limits
        raises = self.peak.allocated > limits.capacity or self.peak.largest >= limits.largest_buffer
        return "error" if raises else "warning"

    def against_limit(self) -> str:
        limits, target = self.forecast.limits, self.forecast.trace.target
        if self.peak.allocated > limits.capacity:
            swaps = f" swaps beyond {format_size(limits.comfort)} and" if limits.comfort < limits.capacity else ""
            return f"and {target.name}{swaps} allows {'at most ' * bool(swaps)}{format_size(limits.capacity)}"
        if self.peak.largest >= limits.largest_buffer:
            tensor, most = format_size(self.peak.largest), format_size(limits.largest_buffer)
            return f"with one tensor of {tensor}, and {target.name} allows {most} for a single one"
        if self.peak.allocated > limits.comfort:
            return f"so {target.name} would swap"
        return f"which is so close to the {format_size(limits.room)} of {target.name} that it may not fit"

    def figures(self) -> dict[str, Any]:
        figures: dict[str, Any] = {"peak_bytes": self.peak.allocated, "usable_bytes": int(self.forecast.limits.room)}
        batch, trainer = self.first_failing(), self.section.trainer
        if batch and batch.number and self.section.kind == "training" and self.cause in ("batch", "long rows"):
            accumulation = trainer.arguments.get("gradient_accumulation_steps", 1) if trainer else 1
            figures["fails_at_step"] = math.ceil(batch.number / accumulation)
        return figures

    def effect(self, whole: bool = False) -> Callable[[Case], Effect]:
        """Tests that this section fits in a patched job. Unless `whole`, what it gathers over batches is left out."""

        def effect(case: Case) -> Effect:
            same = [load for load in loads(case) if load.subject == self.subject]
            excused = () if whole else _GATHERED
            fits = all(load.cause in excused if load.cause else not load.peak.is_tight for load in same)
            figures = {"peak_bytes": max(load.peak.allocated for load in same)} if same else {}
            if same and self.cause is None:  # Only the allocator's blocks did not fit.
                figures["reserved_bytes"] = same[0].forecast.held
            return Effect(bool(same) and fits and all(load.section.complete for load in same), figures)

        return effect


def largest_passing(passes: Callable[[int], bool], most: int, guess: int = 1) -> int:
    """The largest number up to `most` that passes, to within 2%, or 0. It takes under 40 tries."""
    low, high = 0, min(max(guess, 1), most)
    while passes(high):
        if high >= most:
            return most
        low, high = high, min(high * 4, most)
    while high - low > max(1, low // 50):
        middle = (low + high) // 2
        low, high = (middle, high) if passes(middle) else (low, middle)
    return low


@functools.lru_cache(maxsize=16)
def _loads(forecast: Forecast) -> list[Load]:
    sites: dict[str, list[object]] = {}
    found = []
    for peak in forecast.peaks:
        kind: str = "evaluation" if peak.section.kind == "generation" else peak.section.kind
        kind = "completions" if peak.section.feeds_training else kind
        site = peak.section.trainer.built.site if peak.section.trainer else peak.section.site
        if site not in sites.setdefault(kind, []):
            sites[kind].append(site)
        found.append(Load(forecast, peak, f"{kind} {sites[kind].index(site)}"))
    return found


def loads(case: Case) -> list[Load]:
    return _loads(forecast_of(case.trace)) if case.trace else []


def overloaded(case: Case, cause: Cause) -> Iterator[Load]:
    """Where something that is not modelled may save the job, nothing is claimed."""
    if case.trace and not case.trace.unmodelled:
        yield from (load for load in loads(case) if load.cause == cause)


def everything_fits(case: Case) -> Effect:
    peak = max((load.peak.allocated for load in loads(case)), default=0)
    return Effect(peak > 0 and not any(load.cause or load.peak.is_tight for load in loads(case)), {"peak_bytes": peak})
