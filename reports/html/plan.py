"""The page of a plan."""

from diagnose.records.device_plan import DevicePlan, Row, Verdict
from diagnose.records.errors import ExitCode

from .. import plan_words
from .page import filled

_TONES: dict[Verdict, str] = {
    "fits": "good",
    "may_not_fit": "warn",
    "does_not_fit": "bad",
    "refused": "bad",
    "unknown": "warn",
}


def _tone(plan: DevicePlan) -> str:
    if plan.exit_code is ExitCode.FINDINGS and not any(row.change for row in plan.devices):
        return "bad"
    return "good" if plan.exit_code is ExitCode.CLEAN else "warn"


def _shares(row: Row) -> tuple[float, float] | None:
    """Of the need and of the room, in percent of the larger."""
    if (need := row.footprint) is None:
        return None
    whole = max(need.peak_allocated_bytes, need.room_bytes, 1)
    return round(100 * need.peak_allocated_bytes / whole, 1), round(100 * need.room_bytes / whole, 1)


def render(plan: DevicePlan) -> str:
    return filled(
        "plan.html",
        plan=plan,
        tone=_tone(plan),
        said=plan_words,
        rows=[(row, cells, _TONES[row.verdict], _shares(row)) for row, cells in plan_words.cells(plan)],
        letters=plan_words.lettered(plan),
        has_costs=any(row.cost for row in plan.devices),
    )
