"""Prepares a Result for other people's eyes."""

from dataclasses import dataclass, replace
from typing import Any

from diagnose.privacy import first_release
from diagnose.privacy.diffs import changed_in_place
from diagnose.privacy.texts import all_pictures, with_texts
from diagnose.records.errors import UsageError
from diagnose.records.result import Finding, Fix, Result
from diagnose.secrets import redact

_LEFT_OUT = "the reason is left out, since it may quote the job"


@dataclass(frozen=True)
class Disclosure:
    """What the user lets the reports hold."""

    private: bool = False
    include_data: bool = False

    def __post_init__(self) -> None:
        if self.private and self.include_data:
            raise UsageError("A private report leaves out the data that was asked to be included. Choose one of them.")

    def applied_to(self, result: Result) -> Result:
        if self.private:
            return made_private(result)
        return (
            result if result.data == "left_out" else replace(result, data="included" if self.include_data else "held")
        )


def without_secrets(result: Result) -> Result:
    """For the terminal, which shows the data."""
    return with_texts(result, lambda text: changed_in_place(text, redact))


def shareable(result: Result) -> Result:
    """For all that may be kept or passed on."""
    result = without_secrets(result)
    return _without_data(result) if result.data == "held" else result


def _without_data(result: Result) -> Result:
    result = first_release.with_data_noted(result) if result.without_data is None else result
    reworded = result.without_data or {}
    result = with_texts(replace(result, data="left_out", without_data={}), lambda text: reworded.get(text, text))
    for pictures in all_pictures(result):
        pictures.example = [row.without_text() for row in pictures.example]
    return result


def made_private(result: Result) -> Result:
    """Without source or data, and so without any text that may quote them. Names and figures stay."""
    result = _without_data(without_secrets(result))
    result.private, result.diff = True, ""
    result.error = result.error and f"{result.input} cannot be read; {_LEFT_OUT}."
    for probe in result.probes:
        if probe.status in ("failed", "inconclusive"):
            probe.reason = probe.reason and _LEFT_OUT
    fixes = {id(each.fix): _private_fix(each.fix) for each in result.findings if each.fix}
    result.findings = [_private_finding(each, fixes.get(id(each.fix))) for each in result.findings]
    for pictures in all_pictures(result):
        pictures.example = []
        for frame in (frame for stack in pictures.host_stacks for frame in stack.frames):
            frame.source = ""
    return result


def _figures(named: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in named.items() if isinstance(value, int | float)}


def _private_finding(finding: Finding, fix: Fix | None) -> Finding:
    """Built anew, so that a field that is added later stays out."""
    return Finding(
        code=finding.code,
        probe=finding.probe,
        severity=finding.severity,
        message=finding.title or finding.code,
        file=finding.file,
        line=finding.line,
        cell=finding.cell,
        evidence=_figures(finding.evidence),
        fix=fix,
        behind_fix=finding.behind_fix,
        title=finding.title,
        fixes_before=finding.fixes_before,
    )


def _private_fix(fix: Fix) -> Fix:
    return Fix(
        summary="The change is left out.",
        safe=fix.safe,
        diff="",
        status=fix.status,
        applied=fix.applied,
        before=_figures(fix.before),
        after=_figures(fix.after),
        reason=fix.reason and _LEFT_OUT,
        number=fix.number,
        safe_with=fix.safe_with,
    )
