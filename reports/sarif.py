"""SARIF 2.1.0, for code scanning."""

import json
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import quote

from diagnose.privacy import shareable
from diagnose.records.result import Finding, Result

from .quiet import DocumentReporter
from .words import fix_state, location

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"


def _message(*paragraphs: str | None) -> dict[str, str]:
    """In SARIF's plain text, brackets can make a link, and braces a placeholder."""
    text = "\n\n".join(filter(None, paragraphs))
    return {"text": text.replace("](", "] (").replace("{", "{{").replace("}", "}}") or "?"}


def _location(file: str, line: int | None = None) -> dict[str, Any]:
    path = Path(file)
    uri = path.as_uri() if path.is_absolute() else quote(path.as_posix(), errors="replace")
    return {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": max(line or 1, 1)}}}


def _result(finding: Finding, job: str, rules: list[str]) -> dict[str, Any]:
    fix = finding.fix if finding.fix and finding.fix.status != "failed" else None
    remedy = f"Fix ({fix_state(fix)}): {fix.summary}" if fix else finding.advice
    # A line of a cell is not a line of the notebook's file.
    return {
        "ruleId": finding.code,
        "ruleIndex": rules.index(finding.code),
        "level": finding.severity,
        "message": _message(f"In {location(finding)}:" if finding.cell else None, finding.message, remedy),
        "locations": [_location(finding.file, None if finding.cell else finding.line)],
        "properties": {"input": job, "probe": finding.probe, "evidence": finding.evidence}
        | ({"diff": fix.diff} if fix and fix.diff else {}),
    }


def _unchecked(result: Result) -> Iterator[dict[str, Any]]:
    reasons = [
        f"The probe {probe.name} could not finish: {probe.reason}"
        for probe in result.probes
        if probe.status == "inconclusive" or (probe.status == "failed" and probe.reason)
    ]
    for reason in [result.error] if result.error else reasons:
        yield {"level": "error", "message": _message(reason), "locations": [_location(result.input)]}


def render(results: Sequence[Result]) -> str:
    results = list(map(shareable, results))
    found = [
        (each, result.input) for result in results for each in result.findings if not (each.fix and each.fix.applied)
    ]
    titles = {finding.code: finding.title or finding.code for finding, _ in found}
    rules = [
        {"id": code, "shortDescription": _message(title), "help": _message(title, f"See: diagnose rule {code}")}
        for code, title in titles.items()
    ]
    notifications = [each for result in results for each in _unchecked(result)]
    run = {
        "tool": {"driver": {"name": "diagnose", "version": metadata.version("pytest-diagnose"), "rules": rules}},
        "invocations": [{"executionSuccessful": not notifications, "toolExecutionNotifications": notifications}],
        "results": [_result(finding, job, list(titles)) for finding, job in found],
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2)


class SarifReporter(DocumentReporter):
    def __init__(self) -> None:
        super().__init__(render)
