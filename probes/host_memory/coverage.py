"""The probe's status where it has no finding. It passes only on a job that was measured, and is sure to fit."""

import ast
import re

from diagnose.jobs.program import last_name
from diagnose.memory.host.forecast import Forecast
from diagnose.memory.host.record import HOST_DATA
from diagnose.probe import Case, Coverage
from diagnose.records.evidence import Evidence
from diagnose.records.sizes import GIB, format_size

from ..shared import why_unfinished
from ..wording import listed
from .loop_accumulates import turns_until_full
from .outlook import forecast_of, whole_forecast_of
from .overloads import is_reported_for_device, offload_alone_overflows

_LEAST_RAM = 8 * GIB  # The least that a machine for training is taken to have.
_TAKES_RAM = re.compile(r"from_pretrained|from_config|save_\w+|load\w*|read\w*|train|evaluate|predict|generate")


def _lacks_only_values(case: Case, sampled: Evidence) -> bool:
    """The models have no weights, so the job may stop where it reads results. That is harmless near its end."""
    twin, stop, program = case.evidence, sampled.stop, case.program
    if stop is None or stop.kind in ("timeout", "memory", "signal") or not twin.finished or not stop.after_model_ran:
        return False
    calls = ((program.site(each), last_name(each)) for each in program.nodes(ast.Call))
    later = [name for site, name in calls for at in stop.stack[:1] if site.file == at.file and site.line > at.line]
    trained = [run.finished for run in sampled.training_runs]
    has_trained = all(trained) and len(trained) == sum(bool(run.trainer) for run in twin.training_runs)
    return has_trained and not any(map(_TAKES_RAM.fullmatch, later))


def _doubt_of_data(forecast: Forecast) -> str | None:
    ram = forecast.study.ram
    if forecast.peak("estimate") > ram >= forecast.peak():
        return (
            f"RAM was still growing on the largest sample that there was time for. If that goes on, the job needs "
            f"{format_size(forecast.peak('estimate'))}, and there is {format_size(ram)}"
        )
    if len(forecast.runs) < 2 and forecast.runs[0].main_source:
        return "only one sample of the data could be measured"
    grows = any(part.trend.estimate - part.trend.measured > ram / 100 for part in forecast.parts)
    if forecast.data_bytes is None and grows:
        return "RAM grows with a data set that does not declare its size. Give a local copy with --substitute"
    for part in forecast.parts:
        if part.repetition and not part.repetition.is_bounded and (turns := turns_until_full(forecast, part)):
            return f"a loop of unknown length fills the RAM if it has more than {turns:,} turns"
    return None


def _doubt_of_model(case: Case, forecast: Forecast) -> str | None:
    study, first = forecast.study, forecast.runs[0]
    uses = [each.model for run in forecast.runs for each in run.stretches]
    if (case.evidence.training_runs or case.evidence.inferences) and not any(each.runs for each in uses):
        return "the job's model was not seen to run while its RAM was measured"
    trace = study.trace
    if trace is None or not study.is_ram_known or (trace.target.kind == "cuda" and study.processes == 1):
        return None
    if trace.untraced and trace.target.kind != "cuda":
        return f"the figures leave out {listed(trace.untraced)}"
    if any(each.batch_starts for each in trace.sections) and all(each.complete for each in trace.sections):
        return None
    most = max(each.results for each in uses) * first.batch_spread**2
    if trace.target.kind == "cpu" and not first.evidence.made_up_data and forecast.peak("high") + 2 * most < study.ram:
        return None  # The first batches show enough.
    return f"the model's worst batch could not be traced: {why_unfinished(case, trace.evidence) or 'it did not run'}"


def _unknown_ram(whole: Forecast) -> Coverage:
    need, study = whole.peak(), whole.study
    needs = f"needs {format_size(need)} ({whole.basis}), and the training machine's RAM is not known"
    if whole.peak("high") <= min(_LEAST_RAM, study.ram):
        return Coverage("passed", details=[needs])
    return Coverage("skipped", f"the job {needs}. Give it with --ram")


def _of_measured(case: Case, forecast: Forecast, whole: Forecast, has_own_data: bool) -> Coverage:
    whole_runs = [run for run in forecast.runs if run.sampling.until is None]
    evidence = next((run.evidence for run in whole_runs if run.evidence.finished), whole_runs[-1].evidence)
    ram, details = forecast.study.ram, []
    if reason := why_unfinished(case, evidence):
        if not (_lacks_only_values(case, evidence) and evidence.stop and evidence.stop.site):
            if uncut := forecast.runs[0].uncut:
                reason += f". No sample can be cut from {listed(uncut)}"
            return Coverage("inconclusive", reason)
        details.append(
            f"measured up to {case.program.job.describe(evidence.stop.site)}, which needs a model's real results"
        )
    if doubt := (has_own_data and _doubt_of_data(forecast)) or _doubt_of_model(case, forecast):
        return Coverage("inconclusive", doubt)
    if is_reported_for_device(case) and (forecast.causes or forecast.peak("high") + whole.mapped > ram):
        return Coverage("skipped", "this RAM is the device's memory too, and device_memory finds it too small")
    if offload_alone_overflows(case):
        return Coverage("inconclusive", "what the job offloads does not fit, which the placement probe reports")
    if forecast.causes:
        return Coverage("passed")  # Only where the user has silenced the finding.
    if forecast.peak("high") > ram:
        need, most = format_size(forecast.peak()), format_size(forecast.peak("high"))
        return Coverage("inconclusive", f"the job needs {need} of {format_size(ram)}, but {most} cannot be ruled out")
    if not forecast.study.is_ram_known:
        return _unknown_ram(whole)
    return Coverage(
        "passed", details=[f"needs {format_size(forecast.peak())} ({forecast.basis}) of {format_size(ram)}", *details]
    )


def coverage(case: Case) -> Coverage:
    recipe, forecast, whole = case.program.job.recipe, forecast_of(case), whole_forecast_of(case)
    without_data = recipe and recipe.left_out(HOST_DATA, case.evidence)
    if without_data and without_data.status == "inconclusive":
        return without_data
    if without_data and case.host is None:
        return Coverage("not_applicable", f"{without_data.reason}. With --ram, the model is sized")
    if forecast is None or whole is None:
        return Coverage("inconclusive", why_unfinished(case) or "the job's RAM could not be measured")
    found = _of_measured(case, forecast, whole, has_own_data=not without_data)
    if without_data and found.details:
        return Coverage(found.status, found.reason, [*found.details, f"without the data: {without_data.reason}"])
    return found
