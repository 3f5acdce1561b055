"""JUnit XML: a suite for each input, and a test for each probe."""

from collections.abc import Sequence
from xml.etree import ElementTree

from diagnose.privacy import shareable
from diagnose.records.result import ProbeResult, Result

from .plain import render_findings
from .quiet import DocumentReporter
from .words import visible

_COUNTED = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def _add(parent: ElementTree.Element, tag: str, text: str = "", **attributes: str) -> ElementTree.Element:
    """XML cannot hold control characters, even escaped."""
    element = ElementTree.SubElement(parent, tag, {name: visible(value) for name, value in attributes.items()})
    element.text = "\n".join(map(visible, text.split("\n"))) or None
    return element


def _add_case(suite: ElementTree.Element, result: Result, probe: ProbeResult) -> None:
    case = _add(suite, "testcase", classname=result.input, name=probe.name)
    findings = render_findings(result, probe.name)
    if probe.status == "failed":
        first = next((each for each in result.findings if each.remains and each.probe == probe.name), None)
        _add(case, "failure", findings, type=first.code if first else "failed", message=first.message if first else "")
        findings = ""
    elif probe.status == "inconclusive":
        _add(case, "error", type="inconclusive", message=result.error or probe.reason or "not fully checked")
    elif probe.status != "passed":
        _add(case, "skipped", message=probe.reason or probe.status.replace("_", " "))
    if said := "\n".join(filter(None, [findings, *probe.details])):
        _add(case, "system-out", said)


def render(results: Sequence[Result]) -> str:
    root = ElementTree.Element("testsuites", name="diagnose")
    for result in map(shareable, results):
        suite = _add(root, "testsuite", name=result.input)
        for probe in result.probes:
            _add_case(suite, result, probe)
    for element in (root, *root):
        element.attrib |= {name: str(len(element.findall(f".//{tag}"))) for name, tag in _COUNTED.items()}
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="us-ascii").decode()}'


class JunitReporter(DocumentReporter):
    def __init__(self) -> None:
        super().__init__(render)
