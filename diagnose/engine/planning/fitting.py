"""One job on one device: whether it fits, and the fixes after which it does. The rules and the search are a check's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from diagnose.engine.assess import Assessment, Assessor, Found
from diagnose.engine.check import Checker, Options, Rehearses
from diagnose.engine.figures import memory_of
from diagnose.engine.findings import to_finding
from diagnose.engine.planning.traits import Saved, Traits, traits_of
from diagnose.engine.repair import Repair, Tracked
from diagnose.engine.selection import all_rules
from diagnose.engine.timing import time_of, why_no_time
from diagnose.jobs.job import Job
from diagnose.jobs.program import Program
from diagnose.memory.device.target import Target
from diagnose.memory.device.trace import Trace
from diagnose.probe import Case, Probe
from diagnose.records.device_plan import Verdict
from diagnose.records.errors import UsageError
from diagnose.records.evidence import Evidence, Site
from diagnose.records.result import Fixed, ProbeResult, Result
from diagnose.rehearsal.modes import ModeName

_NOT_ABOUT_ROOM, _STOPS_THE_START, _STARVES = "device-setting-too-late", "device-watermark-invalid", "data-starves-gpu"


def _is_refusal(found: Found) -> bool:
    is_of_setup = found.probe == "setup" or found.rule.code == _STOPS_THE_START
    return is_of_setup and found.problem.severity == "error" and found.rule.code != "crash"


def _is_overflow(found: Found) -> bool:
    return found.matters and found.probe != "setup" and found.rule.code not in ("crash", _NOT_ABOUT_ROOM)


def _is_wanted(found: Found, _: Site | None) -> bool:
    return _is_refusal(found) or _is_overflow(found) or found.rule.code == _NOT_ABOUT_ROOM


def _is_whole(trace: Trace) -> bool:
    return trace.evidence.finished and bool(trace.evidence.training_runs) and not trace.evidence.swallowed


def _emulates_bfloat16(trace: Trace) -> bool:
    products = (kernel for each in trace.work.stretches for kernel in each.kernels if kernel.arithmetic)
    is_old = trace.target.kind == "cuda" and trace.target.capability < (8, 0)
    return is_old and any(kernel.number_type == "bfloat16" for kernel in products)


@dataclass(frozen=True)
class Placed:
    """A job as it is for one device."""

    label: str
    job: Job
    target: Target
    options: Options


@dataclass
class Fit:
    """All of its texts that may quote the job are in `result`, so that they are made private as a check's are."""

    result: Result  # Its findings start with those behind the verdict, and its probes are those in doubt.
    verdict: Verdict
    codes: list[str]
    fits_with_fixes: bool = False
    mends_refusal: bool = False
    before: Traits | None = None  # From the first trace that reached the training.
    after: Traits | None = None
    emulates_bfloat16: bool = False
    waits_for_data: bool = False


class Fitting:
    def __init__(
        self, probes: Sequence[Probe], rehearser: Rehearses, progress: Callable[[str], None], placed: Placed
    ) -> None:
        bearing = [each for each in probes if each.tracing or each.placing or each.name == "setup"]
        self._checker = Checker(bearing, rehearser, placed.options, lambda text: progress(f"{placed.label}: {text}"))
        self._starving = all_rules(probes).get(_STARVES)
        self._job = placed.job
        self._first: Case | None = None
        self._twins: dict[Saved, Evidence] = {}
        self._is_refused = False

    def run(self) -> Fit:
        checker = self._checker
        try:
            self._job = job = checker.admitted(self._job)
        except UsageError as error:  # The tool that reads the config would refuse it on this device.
            return Fit(Result(self._job.name, error=str(error), without_data={}), "refused", [])
        checker.progress(f"rehearsing {job.name}")
        assessor = Assessor(checker.probes, self._rehearse)
        first = assessor.assess(job)
        verdict, reasons = self._judged(first)
        self._first, self._is_refused = first.case, verdict == "refused"
        repair = Repair(job, first, assessor, _is_wanted, checker.progress)
        if reasons:
            repair.run()
        fits_with_fixes = bool(repair.patch.edits) and self._judged(repair.state)[0] == "fits"
        last = repair.state if fits_with_fixes else first
        result = repair.sorter.noted_in(self._result(repair, last, [repair.tracked[each.key] for each in reasons]))
        fit = Fit(result, verdict, [each.rule.code for each in reasons], fits_with_fixes, self._is_refused)
        traits = (traits_of(state.case.trace) for state in repair.states if state.case.trace)
        fit.before = next((each for each in traits if each.batch.rows), None)
        if trace := last.case.trace:
            fit.after, fit.emulates_bfloat16 = traits_of(trace), _emulates_bfloat16(trace)
            fit.waits_for_data = self._starving is not None and any(self._starving.check(last.case))
        return fit

    def _rehearse(self, program: Program, mode: ModeName, measures: bool) -> Case:
        """A twin of a patched copy can only add what the job would save, unless a refusal was to be mended."""
        checker, first = self._checker, self._first
        if first and first.target and measures and not self._is_refused:
            trace = checker.trace(program.job, first.target)
            if trace and _is_whole(trace) and traits_of(trace).saved in self._twins:
                return replace(first, program=program, evidence=trace.evidence, trace=trace, typed=trace)
        case = checker.rehearse(program, mode, measures)
        if case.trace and case.evidence.finished:
            self._twins[traits_of(case.trace).saved] = case.evidence
        return case

    def _doubts(self, state: Assessment) -> list[ProbeResult]:
        """Those about memory come first. A job that runs nothing on the device has no answer either."""
        doubts = []
        for probe in sorted(self._checker.probes, key=lambda each: each.name == "setup"):
            coverage = self._checker.coverage(probe, state.case)
            is_silent = coverage.status != "passed" and (probe.tracing is not None or coverage.status == "skipped")
            if is_silent or coverage.status == "inconclusive":
                doubts.append(ProbeResult(probe.name, "inconclusive", coverage.reason))
        return doubts

    def _judged(self, state: Assessment) -> tuple[Verdict, list[Found]]:
        if refusals := list(filter(_is_refusal, state.found)):
            return "refused", refusals
        overflows = sorted(filter(_is_overflow, state.found), key=lambda each: each.problem.severity != "error")
        if not overflows:
            return "unknown" if any(each.name != "setup" for each in self._doubts(state)) else "fits", []
        return "does_not_fit" if overflows[0].problem.severity == "error" else "may_not_fit", overflows

    def _result(self, repair: Repair, last: Assessment, reasons: list[Tracked]) -> Result:
        probes, first = self._checker.probes, repair.states[0]
        tracked = dict.fromkeys([*reasons, *repair.tracked.values()])
        result = Result(
            self._job.name,
            self._doubts(last),
            [to_finding(self._job, each) for each in tracked],
            memory_of(probes, [first.case]),
        )
        if last is not first:
            result.fixed = Fixed(memory_of(probes, [last.case]), result.pictures)
        twin = self._twins.get(traits_of(last.case.trace).saved) if last.case.trace else None
        result.time = time_of(replace(last.case, evidence=twin) if twin else last.case)
        result.no_time = None if result.time else why_no_time(last.case)
        return result
