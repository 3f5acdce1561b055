"""Turns a job's fit on a device into a row of the plan."""

from diagnose.engine.planning.devices import Device
from diagnose.engine.planning.fitting import Fit
from diagnose.engine.planning.traits import differences
from diagnose.records.device_plan import Change, Cost, Footprint, Row
from diagnose.records.result import Memory, Time


def _footprint(memory: Memory) -> Footprint | None:
    device = memory.device
    if device is None or device.room_bytes is None:
        return None
    largest = next((each.largest_batch for each in device.phases if each.phase == "training"), None)
    return Footprint(device.peak_allocated_bytes, device.room_bytes, largest)


def _change(as_given: Fit, fit: Fit, gpus: int) -> Change:
    """More GPUs put more rows into each step, and so alter what is learnt."""
    result = fit.result
    verified = {each.fix.number: each.fix for each in result.findings if each.fix and each.fix.number}
    fixes = [verified[number] for number in sorted(verified)] if fit.fits_with_fixes else []
    footprint = _footprint(result.fixed.memory if result.fixed else result.memory)
    words = ["setup fix"] * fit.mends_refusal
    words += differences(as_given.before, fit.after) if as_given.before and fit.after else []
    alters_learning = fit is not as_given or not all(each.safe or each.safe_with for each in fixes)
    return Change(", ".join(words) or "an edit", alters_learning, gpus, fixes, footprint)


def _cost(price: float, gpus: int, time: Time | None) -> Cost:
    def of(seconds: float) -> float:
        return float(f"{price * gpus * seconds / 3600:.4g}")

    if time is None or time.total_seconds is None or time.range_seconds is None:
        return Cost(price)
    return Cost(price, of(time.total_seconds), list(map(of, time.range_seconds)))


def row_of(device: Device, gpus: int, fit: Fit, spread: tuple[int, Fit] | None = None) -> Row:
    """`spread` is the job on more GPUs, where it fits only there."""
    result = fit.result
    row = Row(device.label, device.target.name, gpus, fit.verdict, fit.codes, footprint=_footprint(result.memory))
    if fit.codes:
        row.reason = result.findings[0].message
    elif fit.verdict != "fits":
        row.reason = result.error or result.probes[0].reason
    gpus, last = spread or (gpus, fit)
    if spread or fit.fits_with_fixes:
        row.change = _change(fit, last, gpus)
    if result.memory.ranks and not spread and (row.change is None or row.change.alters_learning):
        row.more_gpus = result.memory.ranks.suggestion
    if row.change or fit.verdict in ("fits", "may_not_fit"):
        row.time, row.no_time = last.result.time, last.result.no_time
        row.emulates_bfloat16, row.waits_for_data = last.emulates_bfloat16, last.waits_for_data
    if row.change or fit.verdict == "fits":
        row.unchecked = next((each.reason for each in last.result.probes), None)
    if device.price is not None:
        row.cost = _cost(device.price, gpus, row.time)
    return row
