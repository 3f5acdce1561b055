"""The wording that all reports share."""

import re
from typing import Any

from diagnose.records.result import Finding, Fix, Result
from diagnose.records.sizes import format_size

_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_LABELS = {"longest_row": "index of the long row"}


def visible(text: str) -> str:
    """Control characters are spelt out, so that users' text cannot move or hide anything."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def _value(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_value, value)) or "none"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "none" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)


def label(name: str) -> str:
    return _LABELS.get(name) or name.removesuffix("_bytes").replace("_ram", "_RAM").replace("_", " ")


def figure(name: str, value: Any) -> str:
    return format_size(value) if name.endswith("_bytes") and isinstance(value, int | float) else _value(value)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith("x") else "s")


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def category_name(category: str) -> str:
    return "kept tensors" if category == "kept" else category.replace("_", " ")


def line_suffix(line: int | None, cell: int | None) -> str:
    """What follows the name of a file."""
    return f", cell {cell}, line {line}" if cell else f":{line}" if line else ""


def location(finding: Finding) -> str:
    return finding.file + line_suffix(finding.line, finding.cell)


def grade(fix: Fix) -> str:
    return "safe" if fix.safe else f"needs {fix.safe_with}" if fix.safe_with else "unsafe"


def fix_state(fix: Fix) -> str:
    return f"{'applied' if fix.applied else fix.status}, {grade(fix)}"


def _first_fixes(number: int) -> str:
    return "fix 1" if number == 1 else f"fixes 1 {'and' if number == 2 else 'to'} {number}"


def fix_order(fix: Fix, findings: list[Finding]) -> str:
    """Fixes build on each other, so their figures differ from those of the job as it was given and as it ends up."""
    total = len({id(each.fix) for each in findings if each.fix and each.fix.status == "verified"})
    if total < 2 or fix.status != "verified" or not fix.after:
        return ""
    if fix.number is None:
        return f"This is one of {total} fixes, each rehearsed on top of those before it."
    parts = [f"include {_first_fixes(fix.number - 1)}"] * (fix.number > 1)
    parts += ["leave out the later fixes"] * (fix.number < total)
    return f"This is fix {fix.number} of {total}. Its figures {', and '.join(parts)}."


def behind_fix(finding: Finding) -> str:
    if not finding.fixes_before:
        return "This shows once another finding is fixed, and its figures are from then."
    return f"This shows only with {_first_fixes(finding.fixes_before)} in place, and its figures are from then."


def fix_owners(findings: list[Finding]) -> list[Finding]:
    """One fix can cure several findings. For each finding, the one that shows its fix."""
    owners: dict[int, Finding] = {}
    for finding in sorted(findings, key=lambda each: each.severity != "error"):
        owners.setdefault(id(finding.fix), finding)
    return [owners[id(finding.fix)] for finding in findings]


def fixed_findings(result: Result) -> int:
    return sum(bool(finding.fix and finding.fix.applied) for finding in result.findings)


def fix_commands(result: Result) -> list[tuple[str, str]]:
    """The options to give, and what they would apply."""
    if result.live:
        return []
    fixes = (finding.fix for finding in result.findings if finding.remains)
    ready = {id(fix): fix for fix in fixes if fix and fix.status == "verified" and not fix.reason}.values()
    safe = sum(fix.safe for fix in ready)
    commands = [("--fix", count(safe, "verified fix"))] if safe else []
    if len(ready) > safe:
        commands.append(("--fix --unsafe-fixes", count(len(ready), "verified fix")))
    return commands
