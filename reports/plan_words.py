"""The wording of a plan, which the terminal and the page share."""

import string
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from diagnose.records.device_plan import Change, DevicePlan, Row, Verdict
from diagnose.records.durations import format_duration
from diagnose.records.result import Time
from diagnose.records.sizes import GIB

from .words import sentence

VERDICTS: dict[Verdict, str] = {
    "fits": "fits",
    "may_not_fit": "may not fit",
    "does_not_fit": "too big",
    "refused": "refused",
    "unknown": "unknown",
}
_OF_ONE = {
    "fits": "it fits as it stands",
    "may_not_fit": "it may not fit",
    "does_not_fit": "it does not fit",
    "refused": "it is refused",
}
ALTERS_LEARNING = "*"
NOTHING = "-"


class Cells(NamedTuple):
    device: str
    verdict: str
    memory: str
    batch: str
    letter: str  # Of its change, with the mark of one that alters what is learnt.
    change: str
    time: str
    cost: str


@dataclass
class Lettered:
    letter: str
    change: Change
    devices: list[str]

    @property
    def mark(self) -> str:
        return self.letter + ALTERS_LEARNING * self.change.alters_learning


def money(amount: float) -> str:
    return "<0.01" if 0 < amount < 0.005 else f"{amount:,.{2 * (amount < 99.995)}f}"


def gibibytes(size: int) -> str:
    return "<0.1" if size < GIB / 20 else f"{size / GIB:,.{int(size < 99.95 * GIB)}f}"


def in_full(change: Change, row: Row) -> str:
    spread = [f"Run it on {change.gpus} GPUs, which multiplies the rows of a step."] * (change.gpus != row.gpus)
    return " ".join([*spread, *(fix.summary for fix in change.fixes)])


def lettered(plan: DevicePlan) -> dict[str, Lettered]:
    """By device. Those that need the same edits share a letter."""
    known: dict[object, Lettered] = {}
    found = {}
    for row in plan.devices:
        if change := row.change:
            key = change.label, change.gpus, *((fix.summary, fix.diff) for fix in change.fixes)
            rounds, place = divmod(len(known), len(string.ascii_uppercase))
            found[row.device] = known.setdefault(
                key, Lettered(string.ascii_uppercase[place] * (rounds + 1), change, [])
            )
            found[row.device].devices.append(row.device)
    return found


def changes(plan: DevicePlan) -> Iterator[tuple[Lettered, str]]:
    letters = lettered(plan)
    for row in plan.devices:
        if (each := letters.get(row.device)) and each.devices[0] == row.device:
            yield each, in_full(each.change, row)


def _time(row: Row) -> str:
    if row.time is None:
        return NOTHING
    if row.time.total_seconds is None:
        return f"{format_duration(row.time.step_seconds)}/step"
    return format_duration(row.time.total_seconds)


def time_range(row: Row) -> str:
    bounds = row.time and (row.time.range_seconds or row.time.step_range_seconds)
    return " to ".join(map(format_duration, bounds or ()))


def cells(plan: DevicePlan) -> Iterator[tuple[Row, Cells]]:
    letters = lettered(plan)
    for row in plan.devices:
        need, letter = row.footprint, letters.get(row.device)
        lacks_change = row.verdict not in ("fits", "unknown")
        yield (
            row,
            Cells(
                f"{row.gpus} x " * (row.gpus > 1) + row.device,
                VERDICTS[row.verdict],
                f"{gibibytes(need.peak_allocated_bytes)}/{gibibytes(need.room_bytes)}" if need else NOTHING,
                f"{need.largest_batch:,}" if need and need.largest_batch is not None else NOTHING,
                letter.mark if letter else "",
                row.change.label if row.change else "none found" if lacks_change else "",
                _time(row),
                money(row.cost.total) if row.cost and row.cost.total is not None else NOTHING,
            ),
        )


def _and(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def headline(plan: DevicePlan) -> str:
    rows = plan.devices
    fitting = sum(row.verdict == "fits" for row in rows)
    changed = sum(row.change is not None for row in rows)
    unknown = sum(row.verdict == "unknown" for row in rows)
    if unknown == len(rows):
        return "Whether it fits is not known."
    if len(rows) == 1:
        return f"On {rows[0].device}, {'it fits with a change' if changed else _OF_ONE[rows[0].verdict]}."
    if fitting == len(rows):
        return f"It fits as it stands on {'both' if fitting == 2 else f'all {fitting}'} devices."
    text = f"It fits as it stands on {fitting or 'none'} of {len(rows)} devices"
    text += f", and with a change on {changed}{' more' * bool(fitting)}" * bool(changed)
    return f"{text}." + f" For {unknown} it is not known." * bool(unknown)


def best(plan: DevicePlan) -> Iterator[str]:
    """Among those on which it learns the same, unless there is none."""
    timed = [row for row in plan.devices if row.time and (row.verdict == "fits" or row.change)]
    rows = [row for row in timed if not (row.change and row.change.alters_learning)] or timed
    totals = [(row.time.total_seconds, row) for row in rows if row.time and row.time.total_seconds is not None]
    costs = [(row.cost.total, row) for row in rows if row.cost and row.cost.total is not None]
    letters = lettered(plan)

    def named(row: Row) -> str:
        return row.device + (f" with {letters[row.device].mark}" if row.change else "")

    if len(totals) > 1:
        seconds, row = min(totals, key=lambda each: each[0])
        yield f"Fastest: {named(row)}, in {format_duration(seconds)} ({time_range(row)})."
    if len(costs) > 1:
        total, row = min(costs, key=lambda each: each[0])
        bounds = " to ".join(map(money, (row.cost and row.cost.range) or ()))
        alike = " that learns the same" * any(each not in rows and each.cost for each in timed)
        yield f"Cheapest{alike}: {named(row)}, at {money(total)} ({bounds})."


def _remarks(row: Row) -> Iterator[str]:
    if row.reason and (row.verdict != "does_not_fit" or row.change is None):
        yield row.reason
    if row.unchecked:
        yield f"the memory is enough, but not all of the job could be checked: {row.unchecked}"
    if row.emulates_bfloat16:
        yield "bfloat16 is only emulated there, which is slow. float16 is much faster"
    if row.waits_for_data:
        yield "the GPU would wait for its data, so the run takes longer than is shown"
    if row.no_time:
        yield f"there is no time, since {row.no_time}"
    if row.time and row.time.no_total:
        yield f"the time is that of one step, since {row.time.no_total}"
    if row.time and row.time.may_end_early:
        yield "the run may end earlier"
    if row.time and row.time.not_counted:
        yield f"the time leaves out {_and(row.time.not_counted)}"
    if (time := row.time) and time.limit_seconds and (time.total_seconds or 0) > time.limit_seconds:
        yield f"it takes longer than its time limit of {format_duration(time.limit_seconds)}"


def notes(plan: DevicePlan) -> Iterator[str]:
    """What holds for several devices is said once."""
    said: dict[str, list[str]] = {}
    for row in plan.devices:
        for remark in _remarks(row):
            said.setdefault(remark.rstrip("."), []).append(row.device)
    for remark, devices in said.items():
        yield sentence(f"{remark}.") if len(devices) == len(plan.devices) else f"On {_and(devices)}: {remark}."
    spread = [f"{row.more_gpus.devices} x {row.device}" for row in plan.devices if row.more_gpus]
    if spread:
        yield (
            f"Sharded, with the model as it is, it should fit on {', '.join(spread)}. That is extrapolated: "
            "--devices N traces it."
        )


def _uncertainty(time: Time) -> float | None:
    """Of the whole run, which the table shows, or else of a step."""
    if time.total_seconds and time.range_seconds:
        seconds, bounds = time.total_seconds, time.range_seconds
    else:
        seconds, bounds = time.step_seconds, time.step_range_seconds or []
    return max(bounds[1] / seconds, seconds / bounds[0]) if bounds and bounds[0] else None


def basis(plan: DevicePlan) -> str:
    """How far the figures can be trusted."""
    parts = ["Each fit was traced. The largest batch is extrapolated."] * any(row.footprint for row in plan.devices)
    has_changes = any(row.change for row in plan.devices)
    if factors := [each for row in plan.devices if row.time and (each := _uncertainty(row.time))]:
        least, most = f"{min(factors):.1f}", f"{max(factors):.1f}"
        factor = least if least == most else f"{least} to {most}"
        parts.append(f"Times are estimated{', with the change,' * has_changes} and may be off by a factor of {factor}.")
    wanted = "the edits, and for all else" if has_changes else "all else"
    return " ".join([*parts, f"For {wanted} that may go wrong, run `diagnose check` with one --device."])
