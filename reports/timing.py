"""The words for a job's estimated time."""

from collections.abc import Iterator

from diagnose.records.durations import format_duration
from diagnose.records.result import Time

from .words import count

_LEAST_SHARE = 0.02


def _with_range(seconds: float, ends: list[float] | None) -> str:
    return format_duration(seconds) + (f" ({' to '.join(map(format_duration, ends))})" if ends else "")


def _shares(parts: dict[str, float]) -> list[str]:
    whole = sum(parts.values())
    return [f"{each / whole:.0%} {name}" for name, each in parts.items() if whole > 0 and each >= _LEAST_SHARE * whole]


def headline(time: Time) -> str:
    start = f"Estimated time on {time.device or 'the GPU'}"
    if time.total_seconds is None:
        return f"{start}: {format_duration(time.step_seconds)} for each step."
    if time.may_end_early:
        return f"{start}: {format_duration(time.total_seconds)}, unless the job stops early."
    return f"{start}: {_with_range(time.total_seconds, time.range_seconds)}."


def remarks(time: Time) -> Iterator[tuple[str, str]]:
    step = _with_range(time.step_seconds, time.step_range_seconds)
    yield "each step", ": ".join(filter(None, [step, ", ".join(_shares(time.step_parts))]))
    if time.no_total:
        yield "whole run", f"not known, since {time.no_total}"
    elif time.steps:
        shares = _shares(time.parts)
        yield "whole run", count(time.steps, "step") + f": {', '.join(shares)}" * (len(shares) > 1)
    if time.limit_seconds:
        yield "time limit", format_duration(time.limit_seconds)
    from_sheet = ["the maker's rates, since the estimate was fitted on other cards"] * (not time.is_card_measured)
    if assumptions := [*from_sheet, *time.assumptions]:
        yield "assumes", "; ".join(assumptions)
    yield "not counted", "; ".join(["start-up", "waiting for data", *time.not_counted])


def absence(reason: str) -> str:
    return f"The time is not estimated, since {reason}."
