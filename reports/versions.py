"""Says of each figure whether it is from before or after the fixes, and which describes the file as it is."""

from collections.abc import Callable
from enum import StrEnum
from typing import TypeVar

from diagnose.records.pictures import Pictures
from diagnose.records.result import Memory, Result

T = TypeVar("T")

DEVICE_PROBES, HOST_PROBES = ("device_memory", "placement"), ("host_memory",)


class When(StrEnum):
    NO_FIXES = ""
    BEFORE = "Before the fixes"
    UNBLOCKED = "With the fixes that let it get this far"
    SOME_APPLIED = "With the applied fixes, as the file is now"
    APPLIED = "With the fixes, as the file is now"
    PROPOSED = "With the fixes, not yet applied"
    REST_PROPOSED = "With the fixes, of which some are not yet applied"

    @property
    def is_as_given(self) -> bool:
        """Its figures are the Result's own."""
        return self in (When.NO_FIXES, When.BEFORE, When.UNBLOCKED)

    def titled(self, text: str) -> str:
        return f"{self}: {text}" if self else text


def on_disk(result: Result) -> When:
    verified = [each.fix for each in result.findings if each.fix and each.fix.status == "verified"]
    if not any(fix.applied for fix in verified):
        return When.BEFORE if result.fixed else When.NO_FIXES
    return When.APPLIED if all(fix.applied for fix in verified) else When.SOME_APPLIED


def versions(
    result: Result, name: str, probes: tuple[str, ...], part: Callable[[Memory, Pictures], T | None]
) -> list[tuple[When, T]]:
    """The part `name` as the file has it. Another version joins it if it differs, and a fix of these probes is why."""
    now = on_disk(result)
    given = When.UNBLOCKED if name in result.behind_fix else When.BEFORE if now else now
    last = {When.APPLIED: When.APPLIED, When.SOME_APPLIED: When.REST_PROPOSED}.get(now, When.PROPOSED)
    jobs = ((given, result), (When.SOME_APPLIED, result.written), (last, result.fixed))
    known = {when: value for when, job in jobs if job and (value := part(job.memory, job.pictures))}
    if known.get(When.UNBLOCKED) == known.get(last):
        known.pop(When.UNBLOCKED, None)
    if not known:
        return []
    main = now if now in known else next(iter(known))
    is_meant = any(each.probe in probes and each.fix and each.fix.status == "verified" for each in result.findings)
    return [(when, value) for when, value in known.items() if when is main or (is_meant and value != known[main])]


def once_applied(result: Result, probes: tuple[str, ...]) -> tuple[str, ...]:
    """For a picture that explains a finding, and so needs a second version only once the file has changed."""
    return () if on_disk(result) is When.BEFORE else probes


def memory_at(result: Result, when: When) -> Memory:
    job = None if when.is_as_given else result.written if when is When.SOME_APPLIED else result.fixed
    return (job or result).memory


def foremost(result: Result, shown: list[tuple[When, T]]) -> tuple[When, T]:
    return next((each for each in shown if each[0] is on_disk(result)), shown[0])
