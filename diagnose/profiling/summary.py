"""Reduces a recording to its peaks and its growth."""

from collections.abc import Iterator
from dataclasses import dataclass

from diagnose.profiling.growth import Point, Trend, can_judge, steady_growth
from diagnose.profiling.recording import ALLOCATED, HOST, RESERVED, Recording, Row
from diagnose.records.sizes import MIB

# Bytes, and a share of what is held. Heaps creep by themselves, while tensors are counted exactly.
_LEAST_RISE = {HOST: (64 * MIB, 0.05), ALLOCATED: (16 * MIB, 0.01), RESERVED: (256 * MIB, 0.1)}


@dataclass(frozen=True)
class Growth:
    trend: Trend
    steps_left: int | None  # Until the peak of a step reaches the limit, if that is known.
    seconds_per_step: float


@dataclass(frozen=True)
class Series:
    name: str
    limit_bytes: int  # 0 if unknown.
    peak_bytes: int
    peak_phase: str
    peak_after_steps: int
    by_phase: dict[str, int]
    judged: bool
    growth: Growth | None


@dataclass(frozen=True)
class Summary:
    recording: Recording
    series: list[Series]

    @property
    def grows(self) -> bool:
        return any(each.growth for each in self.series)

    @property
    def judged(self) -> bool:
        return any(each.judged for each in self.series)


def summarise(recording: Recording, ram_limit: int | None = None) -> Summary:
    device_limit = recording.device_limit_bytes
    limits = {HOST: ram_limit or recording.ram_limit_bytes, ALLOCATED: device_limit, RESERVED: device_limit}
    recorded = {name for row in recording.rows for name in row.peak}
    return Summary(recording, [_series(recording, name, limit) for name, limit in limits.items() if name in recorded])


def _series(recording: Recording, name: str, limit: int) -> Series:
    peaks = list(_peaks(recording, name))
    by_phase: dict[str, int] = {}
    for _, phase, size in peaks:
        by_phase[phase] = max(size, by_phase.get(phase, 0))
    steps, phase, size = max(peaks, key=lambda peak: peak[2])
    points = [(row.steps, row.rest[name]) for row in recording.rows if name in row.rest]
    # CUDA's cache grows while there is room and is given back on demand. What Metal holds beside tensors is not.
    judged = can_judge(points) and (name != RESERVED or recording.device == "mps")
    growth = _growth(recording, name, points, limit) if judged else None
    return Series(name, limit, size, phase, steps, by_phase, judged, growth)


def _peaks(recording: Recording, name: str) -> Iterator[tuple[int, str, int]]:
    """Each with the steps that were finished before its row."""
    for steps, row in _after_steps(recording):
        for phase, size in row.peak.get(name, {}).items():
            yield steps, _true_phase(recording, steps, phase), size


def phases_by_row(recording: Recording) -> Iterator[set[str]]:
    for steps, row in _after_steps(recording):
        yield {_true_phase(recording, steps, phase) for sizes in row.peak.values() for phase in sizes}


def _after_steps(recording: Recording) -> Iterator[tuple[int, Row]]:
    return zip([recording.first_step, *(row.steps for row in recording.rows)], recording.rows, strict=False)


def _true_phase(recording: Recording, steps: int, phase: str) -> str:
    """The tracker expects one more forward pass after the last step, but a job that succeeds makes none."""
    is_over = steps == recording.rows[-1].steps > 0 and recording.exit_status == 0
    return "other" if phase == "forward" and is_over else phase


def _growth(recording: Recording, name: str, points: list[Point], limit: int) -> Growth | None:
    least_bytes, least_share = _LEAST_RISE[name]
    trend = steady_growth(points, max(least_bytes, round(points[-1][1] * least_share)))
    if trend is None:
        return None
    rows = [row for row in recording.rows if trend.first_step <= row.steps <= trend.last_step]
    ends = [row for row in rows if name in row.rest]
    seconds_per_step = (ends[-1].seconds - ends[0].seconds) / (trend.last_step - trend.first_step)
    # The limit is met at a peak, such as an evaluation's, and each peak would be higher by now.
    peak_now = max(
        (
            size + (trend.last_step - row.steps) * trend.bytes_per_step
            for row in rows[: rows.index(ends[-1]) + 1]
            for size in row.peak.get(name, {}).values()
        ),
        default=points[-1][1],
    )
    steps_left = max(int((limit - peak_now) / trend.bytes_per_step), 0) if limit else None
    return Growth(trend, steps_left, seconds_per_step)
