"""Rehearses a job and applies the rules, confirming on the full-shape model whatever a twin could have caused."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from diagnose.engine import crash
from diagnose.inputs.dialects.recipe import recipe_of
from diagnose.jobs.job import Job
from diagnose.jobs.program import Program
from diagnose.probe import Case, Effect, Probe, Problem, Rule
from diagnose.records.evidence import Evidence
from diagnose.rehearsal.modes import ModeName

Key = tuple[str, str]
# Rehearses a job at a mode. If asked to, it also takes the memory measurements that the probes want.
Rehearse = Callable[[Program, ModeName, bool], Case]

_MAX_WHOLE_STEPS = 500


@dataclass(frozen=True)
class Found:
    probe: str
    rule: Rule
    problem: Problem

    @property
    def key(self) -> Key:
        return self.rule.code, self.problem.subject

    @property
    def matters(self) -> bool:
        return self.problem.severity != "note"

    def effect(self, case: Case) -> Effect:
        return (self.problem.effect or self.rule.effect)(case)


@dataclass(frozen=True)
class Assessment:
    case: Case
    found: Sequence[Found]

    @property
    def evidence(self) -> Evidence:
        return self.case.evidence

    @property
    def faults(self) -> dict[Key, Found]:
        return {found.key: found for found in self.found if found.matters}


def apply_rules(probes: Sequence[Probe], case: Case) -> Assessment:
    evidence = case.evidence
    unique: dict[Key, Found] = {}
    for probe in probes:
        for rule in probe.rules:
            for problem in rule.check(case):
                unique.setdefault((rule.code, problem.subject), Found(probe.name, rule, problem))
    found = list(unique.values())
    if evidence.crash and not any(each.problem.explains_crash for each in found):
        found += [Found(crash.probe_of(evidence.crash), crash.RULE, problem) for problem in crash.check(case)]
    if recipe := recipe_of(case.program.job):
        found = [replace(each, problem=recipe.translated(each.problem)) for each in found]
        found = [each for each in found if not recipe.left_out(each.probe, evidence)]
    return Assessment(case, found)


def _may_need_whole_loops(twin: Evidence) -> bool:
    """A short job that fails after its shortened training is worth running in full."""
    short = all(run.schedule.total_steps <= _MAX_WHOLE_STEPS for run in twin.runs if run.schedule)
    return twin.crash is not None and twin.shortened and short and not twin.sampled


class Assessor:
    """Assesses one job and its patched copies."""

    def __init__(
        self, probes: Sequence[Probe], rehearse: Rehearse, wants_restart: Callable[[Case], bool] = lambda _: False
    ) -> None:
        self._probes = probes
        self._rehearse = rehearse
        self._mode = ModeName.TWIN  # Until the job turns out to need more.
        self._confirmed: set[Key] = set()
        self._wants_restart = wants_restart
        self._restarts = False  # Once the job was restarted, so are its patched copies, to verify their fixes.

    def _judged(self, case: Case, mode: ModeName) -> Assessment:
        self._restarts = self._restarts or self._wants_restart(case)
        if self._restarts and case.evidence.finished:
            again = ModeName.RESTARTED_FULL_SHAPE if mode is ModeName.FULL_SHAPE else ModeName.RESTARTED
            case = replace(case, restarted=self._rehearse(case.program, again, False).evidence)
        return apply_rules(self._probes, case)

    def assess(self, job: Job) -> Assessment:
        program = Program(job)
        case = self._rehearse(program, self._mode, True)

        def look(mode: ModeName) -> Assessment:
            return self._judged(replace(case, evidence=self._rehearse(program, mode, False).evidence), mode)

        twin = self._judged(case, self._mode)
        if self._mode is not ModeName.TWIN:
            return self._trusted(twin, None)
        doubted = self._doubted(twin)
        if not doubted and twin.evidence.swallowed and twin.evidence.model_shape == "twin":
            full = look(ModeName.FULL_SHAPE)  # The job may have caught an error that only the twin gives.
            if full.evidence.finished and not full.evidence.swallowed:
                self._mode = ModeName.FULL_SHAPE
                return full
        if not doubted:
            return twin
        full = self._trusted(look(ModeName.FULL_SHAPE), twin.evidence)
        if doubted <= full.faults.keys() and not twin.evidence.crash:
            self._confirmed |= doubted
            return twin
        if full.evidence.crash or full.evidence.finished:
            if not crash.same_crash(full.evidence.crash, twin.evidence.crash):
                self._mode = ModeName.FULL_SHAPE
            return full
        if _may_need_whole_loops(twin.evidence):
            whole = look(ModeName.FULL_LENGTH)
            if whole.evidence.finished or (whole.evidence.crash and not whole.evidence.crash.perturbed):
                self._mode = ModeName.FULL_LENGTH
                return whole
        further = full.evidence.stop is not None and full.evidence.stop.kind in ("doubtful", "unavailable", "refused")
        return full if further else self._unconfirmed(twin, doubted)

    def _doubted(self, twin: Assessment) -> set[Key]:
        stop = twin.evidence.crash
        return {
            key
            for key, found in twin.faults.items()
            if found.rule.needs_full_shape and key not in self._confirmed
            if (stop.perturbed if stop and found.problem.explains_crash else twin.evidence.model_shape == "twin")
        }

    def _trusted(self, full: Assessment, twin: Evidence | None) -> Assessment:
        doubted = {
            key for key, each in full.faults.items() if each.problem.explains_crash and each.rule.needs_full_shape
        }
        if not doubted or crash.is_the_jobs_own(full.evidence, twin.crash if twin else None):
            return full
        return self._unconfirmed(full, doubted)

    def _unconfirmed(self, assessment: Assessment, doubted: set[Key]) -> Assessment:
        evidence = assessment.evidence
        if any(assessment.faults[key].problem.explains_crash for key in doubted) and evidence.crash:
            message = (
                f"the job raised {evidence.crash.headline}, which the rehearsal's random weights, sample or "
                "shortened loops may have caused"
            )
            evidence = replace(evidence, stop=replace(evidence.crash, kind="doubtful", message=message, error_type=""))
        else:
            evidence = replace(evidence, unconfirmed=sorted({code for code, _ in doubted}))
        kept = [found for found in assessment.found if found.key not in doubted]
        return Assessment(replace(assessment.case, evidence=evidence), kept)
