"""Finds the data in a result of the first release, which does not mark it, by the known wording of its messages."""

import re
from dataclasses import replace

from diagnose.privacy.texts import HIDDEN, all_pictures, with_texts
from diagnose.records.result import Result
from diagnose.secrets.forms import MASK

_AFTER_AN_EXCEPTION = r"(?=, which the rehearsal's|, perhaps for lack of|\. No sample can|$)"
# In each, the group is what the job or its data gave.
_QUOTING = tuple(
    re.compile(each, re.DOTALL)
    for each in (
        rf"(?:stops with|fails with|job raised|then stops:) \w+: (.+?){_AFTER_AN_EXCEPTION}",
        rf"\b[A-Z]\w*(?:Error|Exception|Invalid): (.+?){_AFTER_AN_EXCEPTION}",
        r"after printing (.+?)(?=\. The script's own arguments|$)",
        r"sys\.exit\(((?!\d{1,3}\)).+)\)",
        r"(?:be had|the Hub|is missing|not readable|not download|be loaded|not use|be copied) \((.+)\)",
        r"(?:cannot be loaded:|the job contacts) (.+?)(?=, and a rehearsal|$)",
        r"The labels run from (\S+ to [^\s,]+)",
        r"(?:rows have class|batch holds token) (\S+?)(?=[.,]?(?: |$))",
        r"^(\S+ to \S+) for \d+ outputs$",
    )
)
_SPECIAL = re.compile(r"<\|\w+\|>|</?s>|<(?:pad|unk|mask|eos|bos)>|\[(?:CLS|SEP|PAD|MASK|UNK|EOS|BOS)\]|-100")
_LABELS = ("labels", "labels_out_of_range")
_SUBTRACTED = re.compile(r"(?m)^(\+.* - )(?!1\b)\d+")


def without_quotations(text: str) -> str:
    for quoting in _QUOTING:
        for found in reversed(list(quoting.finditer(text))):
            text = text if found[1] == MASK else text[: found.start(1)] + HIDDEN + text[found.end(1) :]
    return text


def with_data_noted(result: Result) -> Result:
    reworded: dict[str, str] = {}

    def note(text: str) -> str:
        if (public := without_quotations(text)) != text:
            reworded[text] = public
        return text

    result = with_texts(result, note)
    for finding in result.findings:
        finding.evidence |= {name: HIDDEN for name in _LABELS if name in finding.evidence}
        if finding.fix and finding.code == "labels-out-of-range":
            reworded |= {each: _SUBTRACTED.sub(rf"\1{HIDDEN}", each) for each in (finding.fix.diff, result.diff)}
    for row in (row for pictures in all_pictures(result) for row in pictures.example):
        for token in row.tokens:
            token.kind = "label" if row.name == "label" else "special" if _SPECIAL.fullmatch(token.text) else token.kind
    return replace(result, without_data=reworded)
