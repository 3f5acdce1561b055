"""What the rules share: the forecast for a case, and what a fix has to show."""

from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from diagnose.memory.host.forecast import DATA, MODEL, Forecast, Part
from diagnose.memory.host.record import UNREADABLE, Study
from diagnose.probe import Case, Effect
from diagnose.records.result import Severity
from diagnose.records.sizes import format_size

# A lazy job sees its data's true length, and gets far enough to fill a device.
HIDES = ("host-", "device-", "eval-too-rare", "eval-never-runs")

_SAME_LENGTH = 0.02
_forecasts: WeakKeyDictionary[Study, Forecast] = WeakKeyDictionary()
_whole_forecasts: WeakKeyDictionary[Study, Forecast] = WeakKeyDictionary()


def forecast_of(case: Case) -> Forecast | None:
    study = case.host
    if study is None or not study.runs[0].stretches:
        return None
    if study not in _forecasts:
        _forecasts[study] = Forecast(study)
    return _forecasts[study]


def whole_forecast_of(case: Case) -> Forecast | None:
    """The forecast with the model and all ranks, even where there is no known RAM to judge them by."""
    forecast = forecast_of(case)
    if forecast is None or forecast.study.is_ram_known:
        return forecast
    if forecast.study not in _whole_forecasts:
        _whole_forecasts[forecast.study] = Forecast(forecast.study, whole=True)
    return _whole_forecasts[forecast.study]


def got_as_far(before: Case, after: Forecast) -> bool:
    """Whether a patched job was measured to its end, or at least to the crash that it had before."""
    was = before.host.runs[0].evidence if before.host else None
    return any(run.evidence.finished for run in after.runs) or (
        was is not None and was.crash is not None and after.study.runs[0].evidence.progress >= was.progress
    )


def other_causes(forecast: Forecast, cause: str) -> list[str]:
    return [each for each in forecast.causes if each != cause]


def severity(forecast: Forecast) -> Severity:
    return "error" if forecast.peak("low") > forecast.study.ram else "warning"


def against_limit(forecast: Forecast, cause: str) -> str:
    peak = format_size(forecast.peak(without=other_causes(forecast, cause)))
    ranks = f" in {forecast.processes} processes" * (forecast.processes > 1)
    return f"{peak} ({forecast.basis}){ranks}, and there is {format_size(forecast.study.ram)} of RAM"


def everything_fits(case: Case) -> Effect:
    return _effect(case, None, case)


def effect_on(before: Case, kinds: tuple[str, ...]) -> Callable[[Case], Effect]:
    """`kinds` are the causes that the fix is to remove: the data, or kinds of repetition."""
    return partial(_effect, before, kinds)


def _effect(before: Case, kinds: tuple[str, ...] | None, after: Case) -> Effect:
    forecast = forecast_of(after)
    if forecast is None or before.host is None:
        return Effect(False, {})
    kind_of = {part.cause: part.repetition.kind for part in forecast.parts if part.repetition} | {MODEL: MODEL}
    unrelated = [cause for cause in forecast.causes if kinds and kind_of.get(cause, DATA) not in kinds]
    figures: dict[str, Any] = {"peak_ram_bytes": forecast.peak(without=unrelated)}
    was, now = before.host.runs[0], forecast.study.runs[0]
    fits = got_as_far(before, forecast) and forecast.peak("estimate", without=unrelated) <= forecast.study.ram
    if kinds is None or DATA not in kinds:
        return Effect(fits, figures)
    if not was.examples or any(each.digest == UNREADABLE for each in (*was.examples, *now.examples)):
        return Effect(fits, figures, "Its examples could not be compared with the old ones.")
    if before is not after:
        figures["same_examples"] = was.examples == now.examples
    # Far more or fewer examples mean that the edit misread the code.
    lengths = zip(was.examples, now.examples, strict=False)
    same_data = all(
        abs(new.rows - old.rows) <= old.rows * _SAME_LENGTH + 1 for old, new in lengths if old.rows and new.rows
    )
    caveat = None if was.examples == now.examples else "Its examples differ from the old ones on the sample."
    return Effect(fits and same_data, figures, caveat)


def worst_repetition(forecast: Forecast, kind: str) -> Part | None:
    """The largest of this kind among those that overflow the RAM."""
    parts = (
        part
        for part in forecast.parts
        if part.repetition and part.repetition.kind == kind and part.cause in forecast.causes
    )
    return max(parts, key=lambda part: part.trend.firm, default=None)
