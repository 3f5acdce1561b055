"""Decides whether a rehearsal of the patched job proves a fix."""

from dataclasses import dataclass

from diagnose.engine.assess import Assessment, Found
from diagnose.engine.crash import same_crash
from diagnose.records.result import FixStatus


@dataclass(frozen=True)
class Verdict:
    status: FixStatus
    reason: str | None = None


def judge(found: Found, before: Assessment, after: Assessment) -> Verdict:
    if found.key in after.faults:
        return Verdict("failed", "the finding stays")
    was, now = before.evidence, after.evidence
    new = [each for key, each in after.faults.items() if key not in before.faults]
    got_as_far = (was.finished and not was.swallowed) or same_crash(
        was.stop, now.stop
    )  # Otherwise a new fault may have been there before.
    caused = [each for each in new if got_as_far and not each.rule.code.startswith(found.rule.hides)]
    caused = [each for each in caused if not each.rule.is_about_machine]
    if caused:
        return Verdict("failed", f"it leads to {caused[0].rule.code}")
    if now.stop and now.stop.kind in ("exception", "doubtful") and not same_crash(was.stop, now.stop):
        expected = any(each.problem.explains_crash and each.rule.code != "crash" for each in after.found)
        if not (expected if was.finished else _gets_further(found, before, after)):
            return Verdict("failed", f"the job then stops: {now.stop.headline}")
    if found.probe == "setup" and not found.problem.explains_crash and now.stop and not now.progress:
        return Verdict("unverified", "the job stops before the change can show its effect")
    if now.gaps:  # The finding may be gone only because it can no longer be seen.
        return Verdict("unverified", f"diagnose {now.gaps[0]}")
    if swallowed := [each for each in now.swallowed if got_as_far and not was.swallowed]:
        return Verdict("failed", f"the job then raises and catches {swallowed[0].headline}")
    if unjudged := [each for each in now.unjudged if got_as_far and each not in was.unjudged]:
        return Verdict("unverified", unjudged[0])
    if found.effect(after.case).seen:
        return Verdict("verified")
    if now.finished:
        return Verdict("failed", "the wanted effect does not show")
    return Verdict("unverified", "the job stops before the change can show its effect")


def _gets_further(found: Found, before: Assessment, after: Assessment) -> bool:
    """Whether the new crash is a fault that was hidden, rather than one that the edit made."""
    was, now = before.evidence, after.evidence
    if now.progress != was.progress:
        return now.progress > was.progress
    if found.probe == "setup":  # Its edits are facts of the library, and its faults come before any progress.
        return True
    # A call with several wrong arguments or settings reports them one at a time.
    return any(
        each.problem.explains_crash and each.rule.code != "crash" and (each.probe == "setup" or each.rule is found.rule)
        for each in after.found
    )
