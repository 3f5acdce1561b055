"""Gathers the text that a rehearsal took from the job, and finds it again in what the rules wrote."""

import argparse
import re
from collections.abc import Iterator
from dataclasses import is_dataclass, replace
from typing import Any

from diagnose.probe import Case
from diagnose.records.evidence import Evidence, Quotation, Stop
from diagnose.secrets import shared_start

_EXCEPTION = re.compile(r"\b[A-Z]\w*(?:Error|Exception|Invalid): (.+)", re.DOTALL)
# The output and the example row are handled separately, and objections quote only settings.
_SKIPPED_FIELDS = ("output", "example", "objections")
_ANCHOR = 32  # So many characters in a row are no coincidence.
_OPENS_A_QUOTATION = ("'", '"', "`", "(", ": ", ", ")


def _parts(value: Any) -> Iterator[Stop | str]:
    if isinstance(value, Stop | str):
        yield value
    if isinstance(value, list):
        for each in value:
            yield from _parts(each)
    elif is_dataclass(value) and not isinstance(value, Quotation):
        yield from _parts([each for name, each in vars(value).items() if name not in _SKIPPED_FIELDS])


def _undescribed(part: Stop | str) -> str | None:
    """An exception's text that was recorded in passing, in any field of the evidence."""
    if isinstance(part, Stop):
        return part.message if part.kind == "exception" else None
    found = _EXCEPTION.search(part)
    return found[1] if found else None


def evidence_of(case: Case) -> list[Evidence]:
    """Of its own rehearsal, and of every trace and sample that it holds."""
    holders = (case, *vars(case).values(), *(case.host.runs if case.host else ()))
    return [each.evidence for each in holders if hasattr(each, "evidence")]


def quotations_of(case: Case) -> Iterator[Quotation]:
    everything = evidence_of(case)
    described = [each for evidence in everything for each in evidence.quotations]
    of_settings = {each.message for evidence in everything for each in evidence.objections}
    yield from (each for each in described if f"{each.error_type}: {each.text}" not in of_settings)
    stops = [case.outline.stop, *case.outline.unsized] if case.outline else []
    for text in filter(None, map(_undescribed, _parts([*everything, *stops]))):
        if not any(each.text and (each.text in text or each.text.startswith(text[:_ANCHOR])) for each in described):
            yield Quotation(text)
    lines = {line.strip() for evidence in everything for line in evidence.output.splitlines()}
    yield from (Quotation(line, library_files=[argparse.__file__] * (": error: " in line)) for line in sorted(lines))


def forms_of(quotation: Quotation) -> dict[str, Quotation]:
    """A rule may quote all of it, its `repr` or its first sentence. Each comes with what it is the start of."""
    text, escaped = quotation.text, repr(quotation.text)[1:-1]
    starts = dict.fromkeys((text, text.rstrip("."), text.split(". ")[0].rstrip(".")), quotation)
    return {form: whole for form, whole in ({escaped: replace(quotation, text=escaped)} | starts).items() if form}


def places_of(quoted: str, text: str) -> Iterator[tuple[int, int, int]]:
    """Where a text holds the quotation or a long part of it: the start in each, and the length."""
    if len(quoted) <= _ANCHOR:
        for found in re.finditer(rf"{re.escape(quoted)}(?!\w)", text) if quoted in text else ():
            before = text[: found.start()]
            if before.endswith(_OPENS_A_QUOTATION) or quoted == text:
                yield 0, found.start(), len(quoted)
        return
    for offset in (*range(0, len(quoted) - _ANCHOR, _ANCHOR // 2), len(quoted) - _ANCHOR):
        start = -1
        while (start := text.find(quoted[offset : offset + _ANCHOR], start + 1)) >= 0:
            back = len(shared_start(quoted[:offset][::-1], text[:start][::-1]))
            yield offset - back, start - back, back + len(shared_start(quoted[offset:], text[start:]))
