"""Decides whether a job's RAM depends on more of its model's work than the sampled rehearsal shows."""

from collections.abc import Callable

from diagnose.memory.device.choice import any_gpu
from diagnose.memory.device.target import Target
from diagnose.memory.device.trace import Trace
from diagnose.memory.host.forecast import MODEL, Forecast
from diagnose.memory.host.record import SampledRun, Study
from diagnose.records.sizes import MIB

_SMALL_STEP = 128 * MIB  # Less is lost among the imports, and is not worth the seconds that a trace takes.
_ROOM = 2  # Times the peak.


def _has_only_small_batches(run: SampledRun) -> bool:
    """Then the step is mostly gradients and the optimizer's state, which the sampled rehearsal has counted."""
    saw_all = run.share == 1 and all(each.covered == 1 for each in run.stretches)
    return saw_all and not run.generates and 0 < run.largest_forward * run.batch_spread**2 <= _SMALL_STEP


def trace_for(study: Study, made: Trace | None, make: Callable[[Target], Trace | None]) -> Trace | None:
    """A sampled run sees only the first batches, in one process. `made` is the check's own trace, if it has one."""
    first, target = study.runs[0], study.target
    uses = [each.model for each in first.stretches]
    if any(each.beside_device is not None for each in uses):
        if target and target.kind == "ipu":
            return None
        is_wanted = (target and (target.kind == "mps" or target.count)) or MODEL in Forecast(study).causes
        return made or (make(target or any_gpu()) if is_wanted else None)
    if made and made.target.kind == "cpu":
        return made
    step = max((each.results for each in uses if each.runs_on_cpu), default=0)
    worst, forecast = step * first.batch_spread**2, Forecast(study)  # Attention grows with the square of a length.
    if _has_only_small_batches(first) and _ROOM * forecast.peak("high") + forecast.mapped < study.ram:
        return None
    others = set(forecast.causes) - {MODEL}
    is_wanted = worst > _SMALL_STEP or (
        step and forecast.peak("high", without=others) + forecast.mapped + worst > study.ram
    )
    return make(Target("cpu", "the CPU", study.ram)) if is_wanted else None
