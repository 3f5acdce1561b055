"""One check of one input, from the static pass to the files that `--fix` writes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol

from diagnose.engine.assess import Assessor, Found, apply_rules
from diagnose.engine.coverage import coverage_of
from diagnose.engine.figures import add_figures
from diagnose.engine.findings import labelled_details, rehearsal_notes, to_finding
from diagnose.engine.model_trace import trace_for
from diagnose.engine.repair import Repair
from diagnose.engine.sampling import Sampler, first_sampling
from diagnose.engine.selection import Selection, is_silenced
from diagnose.fixes.apply import NotWritten, write_job
from diagnose.inputs.dialects.recipe import recipe_of
from diagnose.jobs.job import Job
from diagnose.jobs.program import Program
from diagnose.memory.device.choice import any_gpu
from diagnose.memory.device.target import Target
from diagnose.memory.device.trace import Trace
from diagnose.memory.host.machine import machine_for
from diagnose.memory.host.record import SampledRun, Sampling
from diagnose.privacy import without_secrets
from diagnose.privacy.secrets_in_files import secrets_of
from diagnose.probe import Case, Coverage, Probe
from diagnose.records.evidence import Evidence, Site
from diagnose.records.result import Finding, ProbeResult, Result
from diagnose.rehearsal.modes import DEFAULT_TIMEOUT, MODES, ModeName
from diagnose.rehearsal.protocol import Reply
from diagnose.secrets import remember, remember_arguments


class Rehearses(Protocol):
    def rehearse_together(
        self,
        job: Job,
        modes: Sequence[ModeName | Sampling],
        timeout: float,
        substitutes: Mapping[str, str],
        target: Target | None,
    ) -> list[Reply]:
        """One reply for each mode or sample."""


@dataclass(frozen=True)
class Options:
    selection: Selection = field(default_factory=Selection)
    fix: bool = False
    unsafe_fixes: bool = False
    diff: bool = False
    timeout: float = DEFAULT_TIMEOUT
    substitutes: Mapping[str, str] = field(default_factory=dict)
    target: Target | None = None
    ram: int | None = None  # Only if the user gave it.
    disk: int | None = None  # Likewise.


def _findings(job: Job, repair: Repair) -> list[Finding]:
    findings = (to_finding(job, tracked) for tracked in repair.tracked.values())
    return sorted(findings, key=lambda f: (f.severity == "note", f.file != job.name, f.file, f.cell or 0, f.line or 0))


def _in_users_lines(repair: Repair, evidence: Evidence) -> Evidence:
    def original(site: Site) -> Site:
        return repair.patch.original_site(site) or site

    return replace(
        evidence,
        stop=evidence.stop and replace(evidence.stop, stack=list(map(original, evidence.stop.stack))),
        swallowed=[
            replace(each, site=original(each.site), attempt=original(each.attempt)) for each in evidence.swallowed
        ],
        exit_site=evidence.exit_site and original(evidence.exit_site),
        checkpoints=evidence.checkpoints.moved(original),
        branches=[
            replace(each, site=original(each.site), last_line=original(replace(each.site, line=each.last_line)).line)
            for each in evidence.branches
        ],
    )


def _ahead_of_fixes(findings: Sequence[Finding], repair: Repair, shown: Sequence[Finding]) -> list[Finding]:
    """Those that would otherwise wait for a fix to be verified. By their titles, since a message may quote data."""
    if not any(found.problem.candidates for found in repair.state.faults.values()):
        return []
    known = {(each.code, each.line) for each in shown}
    new = (each for each in findings if each.severity != "note" and (each.code, each.line) not in known)
    return [replace(each, message=each.title) for each in new]


def _why_not_applicable(probe: Probe, case: Case) -> str | None:
    if case.program.job.is_for_keras and not probe.reads_keras:
        return "it does not check Keras jobs"
    if probe.placing:
        return None
    if case.program.job.only_places:
        return "the input is no script"
    only_infers = case.outline is not None and case.outline.only_infers
    return "the job only runs inference on IPUs" if only_infers and not probe.static else None


@dataclass(frozen=True)
class Checker:
    probes: Sequence[Probe]
    rehearser: Rehearses | None  # None for the static pass alone.
    options: Options = field(default_factory=Options)
    progress: Callable[[str], None] = lambda _: None
    preview: Callable[[Sequence[Finding]], None] = lambda _: None

    def check(self, job: Job) -> Result:
        def wanted(found: Found, site: Site | None) -> bool:
            return self.options.selection.includes(found.rule.code) and not is_silenced(job, site, found.rule.code)

        job = self.admitted(job)
        program = Program(job)
        repair = Repair(job, apply_rules(self.probes, Case(program, Evidence())), None, wanted)
        if self.rehearser:
            self.preview(shown := _findings(job, repair))
            self.progress(f"rehearsing {job.name}")
            assessor = Assessor(self.probes, self.rehearse, self._wants_restart)
            repair = Repair(job, assessor.assess(job), assessor, wanted, self.progress)
            self.preview(_ahead_of_fixes(_findings(job, repair), repair, shown))
        repair.run()
        findings = _findings(job, repair)
        result = Result(job.name, findings=findings, rehearsal=list(rehearsal_notes(job, repair.state.evidence)))
        if self.options.fix or self.options.diff:
            self._write(job, repair, result)
        case = replace(repair.state.case, program=program, evidence=_in_users_lines(repair, repair.state.evidence))
        result.probes = [self._status(probe, case, findings, repair) for probe in self.probes]
        add_figures(result, self.probes, repair)
        return replace(without_secrets(repair.sorter.noted_in(result)), diff=result.diff)  # `--diff` must be exact.

    def admitted(self, job: Job) -> Job:
        """The job as it is for the target. From here on, its secrets are masked."""
        if recipe := recipe_of(job):
            job = recipe.job(job, self.options.target)  # A tool's defaults may depend on it.
        remember(secrets_of(job))
        remember_arguments(job.arguments)
        return job

    def rehearse(self, program: Program, mode: ModeName, measures: bool) -> Case:
        timeout = self.options.timeout
        if mode is ModeName.FULL_SHAPE:
            self.progress("rehearsing on the full-shape model")
        elif mode is ModeName.FULL_LENGTH:  # Only a hope, so it gets a share of the time.
            self.progress("rehearsing with the loops at full length")
            timeout /= 3
        elif MODES[mode].restarts:
            self.progress("rehearsing a restart from the job's checkpoint")
        target = self.options.target
        measuring = [probe for probe in self.probes if measures and self._is_selected(probe)]
        measuring = [probe for probe in measuring if probe.reads_keras or not program.job.is_for_keras]
        wanted: list[ModeName | Sampling] = [mode]
        if program.job.only_places:
            wanted = [ModeName.OUTLINE]
        elif target and target.kind == "ipu":
            wanted += [ModeName.OUTLINE] * any(probe.placing for probe in measuring)
        elif target and any(probe.tracing or (probe.placing and target.count) for probe in measuring):
            wanted.append(ModeName.TRACE)
        machine = machine_for(target, self.options.ram)
        if any(each.sampled for each in measuring) and not program.job.only_places:
            wanted += filter(None, [first_sampling(program.job, target, machine, mode is ModeName.TWIN)])
        replies = self._run(program.job, wanted, timeout)
        evidence, first = replies[0].evidence, replies[-1].sampled
        trace = next((reply.trace for reply in replies if reply.trace), None)
        sampler = Sampler(program, self._measure, self.progress)
        study = sampler.study(first, evidence, machine.source, target) if first else None
        if study:
            study.trace = trace_for(study, trace, partial(self.trace, program.job))
        outline = next((reply.outline for reply in replies if reply.outline), None)
        typed = trace or (self._trace_types(program.job, evidence) if measures and not outline else None)
        return Case(
            program, evidence, trace, study, outline, machine.ram, target, typed, machine.source, self.options.disk
        )

    def _wants_restart(self, case: Case) -> bool:
        return any(each.wants_restart and self._is_selected(each) and each.wants_restart(case) for each in self.probes)

    def _trace_types(self, job: Job, evidence: Evidence) -> Trace | None:
        """Whichever probes are selected, since a fix for any of them must pass this."""
        target = self.options.target or any_gpu()
        if target.kind == "ipu" or not any(each.wants_types and each.wants_types(evidence) for each in self.probes):
            return None
        self.progress("rehearsing in the real precision")
        return self.trace(job, target)

    def _run(self, job: Job, wanted: Sequence[ModeName | Sampling], timeout: float) -> list[Reply]:
        assert self.rehearser
        return self.rehearser.rehearse_together(job, wanted, timeout, self.options.substitutes, self.options.target)

    def _measure(self, job: Job, samplings: Sequence[Sampling]) -> list[SampledRun]:
        return [reply.sampled for reply in self._run(job, samplings, self.options.timeout) if reply.sampled]

    def trace(self, job: Job, target: Target) -> Trace | None:
        assert self.rehearser
        options = self.options
        (reply,) = self.rehearser.rehearse_together(job, [ModeName.TRACE], options.timeout, options.substitutes, target)
        return reply.trace

    def _is_selected(self, probe: Probe) -> bool:
        return any(self.options.selection.includes(rule.code) for rule in probe.rules)

    def _write(self, job: Job, repair: Repair, result: Result) -> None:
        patched, fixes = repair.to_write(self.options.unsafe_fixes)
        result.diff = job.diff(patched)
        if self.options.diff or not fixes:
            return
        try:
            write_job(job, patched)
        except NotWritten as error:
            for fix in fixes:
                fix.reason = f"not applied: {error}"
        else:
            for fix in fixes:
                fix.applied = True

    def coverage(self, probe: Probe, case: Case) -> Coverage:
        if not self._is_selected(probe):
            return Coverage("skipped", "not selected")
        is_named = case.target is not None and not case.target.is_here
        if probe.tracing and is_named and case.program.job.is_for_keras:
            return Coverage("inconclusive", "the memory of a Keras job cannot be traced")
        if reason := _why_not_applicable(probe, case):
            return Coverage("not_applicable", reason)
        if self.rehearser is None and not probe.static:
            return Coverage("skipped", "needs a rehearsal")
        return coverage_of(probe, case)

    def _status(self, probe: Probe, case: Case, findings: Sequence[Finding], repair: Repair) -> ProbeResult:
        coverage = self.coverage(probe, case)
        has_failed = any(finding.remains and finding.probe == probe.name for finding in findings)
        details = list(coverage.details)
        if repair.patch.edits:
            is_written = any(finding.fix and finding.fix.applied for finding in findings)
            state = repair.to_be_written if is_written else repair.states[0]
            on_disk = None if state is repair.state else self.coverage(probe, state.case)
            details = labelled_details(coverage, on_disk, has_failed=has_failed, is_written=is_written)
        reason = coverage.reason if coverage.status == "inconclusive" or not has_failed else None
        return ProbeResult(probe.name, "failed" if has_failed else coverage.status, reason, details)
