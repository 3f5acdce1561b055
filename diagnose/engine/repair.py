"""Searches for a verified fix of each finding, going on from the patched copy so that hidden faults show too."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from diagnose.engine.assess import Assessment, Assessor, Found, Key
from diagnose.engine.verify import Verdict, judge
from diagnose.fixes.patch import Patch
from diagnose.jobs.job import Job
from diagnose.jobs.source import Edit, Generated
from diagnose.privacy.sorting import DataSorter
from diagnose.probe import Candidate
from diagnose.records.errors import UsageError
from diagnose.records.evidence import Site
from diagnose.records.result import Fix

_MAX_CANDIDATES = 6
_TELLING_START = 40  # A figure may hold an exception that is cut short.


@dataclass(eq=False)
class Tracked:
    """A finding, placed in the user's own files."""

    found: Found
    site: Site | None
    fixes_before: int
    fix: Fix | None = None
    edits: list[Edit] = field(default_factory=list)
    attempted: bool = False


class Repair:
    def __init__(
        self,
        job: Job,
        first: Assessment,
        assessor: Assessor | None,
        wanted: Callable[[Found, Site | None], bool],
        progress: Callable[[str], None] = lambda _: None,
    ) -> None:
        """Without an assessor nothing is rehearsed, and fixes stay unverified."""
        self.patch = Patch(job)
        self._states = [first]  # Of the original, then after each verified fix.
        self.tracked: dict[Key, Tracked] = {}
        self.sorter = DataSorter(job)
        self.sorter.see(first.case)
        self.to_be_written = first  # The job with the fixes that `to_write` chose.
        self._assessor = assessor
        self._wanted = wanted
        self._progress = progress
        self._verified: list[Tracked] = []
        self._track()

    @property
    def states(self) -> list[Assessment]:
        return list(self._states)

    @property
    def state(self) -> Assessment:
        return self._states[-1]

    def _track(self) -> None:
        for found in self.state.found:
            site = self.patch.original_site(found.problem.site)
            if found.key not in self.tracked and self._wanted(found, site):
                self.tracked[found.key] = Tracked(found, site, fixes_before=len(self._verified))

    def run(self) -> None:
        while True:
            waiting = [
                found
                for key, found in self.state.faults.items()
                if key in self.tracked and not self.tracked[key].attempted
            ]
            if not waiting:
                return
            self._attempt(
                min(waiting, key=lambda each: (not each.problem.explains_crash, not each.problem.is_fixed_first))
            )

    def _usable(self, found: Found) -> Iterator[tuple[Candidate, list[Edit]]]:
        """Candidates that fit the earlier fixes and still parse, with their edits in the user's coordinates."""
        for candidate in found.problem.candidates:
            if edits := self.patch.rebase(candidate.edits):
                try:
                    self.patch.original.edited(edits)  # Its diff shows it alone.
                    job = self.patch.plus(edits).job()
                    for source in job.sources.values():
                        source.tree  # noqa: B018
                except (UsageError, ValueError):
                    continue
                if len(job.entry.damage) <= len(self.patch.original.entry.damage):
                    yield candidate, edits

    def _attempt(self, found: Found) -> None:
        tracked, before = self.tracked[found.key], self.state
        tracked.attempted = True
        too_slow = before.evidence.stop is not None and before.evidence.stop.kind in ("timeout", "memory")
        outcomes: list[tuple[Candidate, list[Edit], Verdict, Assessment | None]] = []
        for candidate, edits in list(self._usable(found))[:_MAX_CANDIDATES]:
            if self._assessor is None or too_slow:
                reason = "the rehearsal does not finish" if too_slow else "nothing was rehearsed"
                outcomes.append((candidate, edits, Verdict("unverified", reason), None))
                break
            self._progress(f"verifying a fix for {found.rule.code}")
            result = self._assessor.assess(self.patch.plus(edits).job())
            self.sorter.see(result.case)
            outcomes.append((candidate, edits, judge(found, before, result), result))
            if outcomes[-1][2].status == "verified" and (
                found.rule.ranked or result.faults.keys() <= before.faults.keys()
            ):
                break
        if not outcomes:
            return
        rank = {"verified": 0, "unverified": 1, "failed": 2}
        candidate, tracked.edits, verdict, after = min(
            outcomes,
            key=lambda each: (rank[each[2].status], _trouble(each[3] if each[2].status == "verified" else None)),
        )
        original = self.patch.original
        fixed = original.edited(tracked.edits)
        tracked.fix = Fix(
            candidate.summary, candidate.safe, original.diff(fixed), verdict.status, reason=verdict.reason
        )
        tracked.fix.safe_with = candidate.safe_with
        if isinstance(fixed.command, Generated) and fixed.command is not original.command:
            tracked.fix.command = fixed.command.text.strip()
            tracked.fix.reason = verdict.reason or "it changes the command line, so --fix cannot write it"
        if after and verdict.status == "verified":
            effect, is_the_crash = found.effect(after.case), found.problem.explains_crash
            was = found.effect(before.case).figures
            tracked.fix.before = was if is_the_crash else _without_crash(was, before, "stops at another fault")
            outcome = f"{'gets past this, and ' * is_the_crash}stops at another fault"
            tracked.fix.after = _without_crash(effect.figures, after, outcome)
            tracked.fix.number = len(self._verified) + 1
            if effect.caveat and candidate.safe:
                tracked.fix.safe, tracked.fix.summary = False, f"{candidate.summary} {effect.caveat}"
            self._accept(tracked, after)

    def _accept(self, tracked: Tracked, after: Assessment) -> None:
        for key in self.state.faults.keys() - after.faults.keys():
            cured = self.tracked.get(key)
            if cured and cured is not tracked and cured.found.effect(after.case).seen:
                cured.fix, cured.attempted = tracked.fix, True
        self._verified.append(tracked)
        self._states.append(after)
        self.patch = self.patch.plus(tracked.edits)
        self._track()

    def to_write(self, unsafe: bool) -> tuple[Job, list[Fix]]:
        """The job with the verified fixes that may be written. That exact set of edits has been rehearsed."""
        chosen = [each for each in self._verified if each.fix and not each.fix.command and (unsafe or each.fix.safe)]
        while True:
            job = self.patch.original.edited([edit for each in chosen for edit in each.edits])
            dropped, reason = self._objection(job, chosen)
            if not dropped:
                return job, [each.fix for each in chosen if each.fix]
            for each in dropped:
                chosen.remove(each)
                if each.fix:
                    each.fix.reason = f"not applied: {reason}"

    def _objection(self, job: Job, chosen: list[Tracked]) -> tuple[list[Tracked], str]:
        """The fixes that must be left out of this set, and why."""
        if chosen == self._verified[: len(chosen)] or self._assessor is None:
            state = self._states[len(chosen)]
        else:
            self._progress("verifying the fixes that will be written")
            state = self._assessor.assess(job)
            self.sorter.see(state.case)
            sound = state.faults.keys() <= self.tracked.keys()
            unproved = [
                each
                for each in chosen
                if not sound or each.found.key in state.faults or not each.found.effect(state.case).seen
            ]
            if unproved:
                return unproved, "it was verified only together with another fix"
        if state.evidence.crash and self._states[0].evidence.finished:
            return chosen[-1:], "the job runs now, and would stop at the fault that this fix uncovers"
        self.to_be_written = state
        return [], ""


def _without_crash(figures: dict[str, Any], state: Assessment, instead: str) -> dict[str, Any]:
    """Beside a fix, the exception of another fault would read as its doing."""
    start = crash.headline[:_TELLING_START] if (crash := state.evidence.crash) else None
    return {name: instead if start and start in str(value) else value for name, value in figures.items()}


def _trouble(after: Assessment | None) -> tuple[bool, int]:
    return (not after.evidence.finished, len(after.faults)) if after else (True, 0)
