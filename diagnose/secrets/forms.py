"""Finds secrets in any text, by their own form or by the name beside them."""

import re
from collections.abc import Iterable, Iterator

from diagnose.secrets.names import is_secret, looks_random

MASK = "***"

_MOST_VALUES_OF_A_NAME = 32

# In each, the group is the secret.
_FORMS = tuple(
    map(
        re.compile,
        (
            r"(?<![A-Za-z0-9])((?:hf_|api_org_|gsk_|r8_|xai-|npm_)[A-Za-z0-9]{20,}|hf_(?=[A-Za-z]*\d)[A-Za-z0-9]{8,}\b"
            r"|(?:sk-|[sr]k_live_|gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|wandb_v1_|AIza|ya29\.|pypi-AgE)[\w-]{20,}"
            r"|A[KS]IA[A-Z0-9]{16}|dapi[0-9a-f]{32}|eyJ[\w-]{8,}\.[\w-]{8,}[\w.-]*|\d{8,10}:AA[\w-]{30,})",
            r"-----BEGIN [A-Z ]*PRIVATE KEY-----((?:[\w+/=\s]|\\n)+)",
            r"://[^/\s:@]*:([^/\s'\"{$][^/\s'\"]*)@",
            r"://([\w-]{20,})@",
            r"(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/([\w/-]+)",
            r"(?i)\bbearer\s+((?=[\w.~+/-]*[\d_-])[\w.~+/=-]{8,}|\w{20,})",
            r"(?i)\bauthorization\W{1,6}(?:basic|token|bearer)\s+([\w.~+/=-]{4,})",
            r"\b(?:login|save_token)\(\s*[\"']([^\"'\s]{8,})(?:[\"']\s*(?:\)|,\s*\w+=)|$)",
            r"(?:\blogin\(|\bauth\s*=\s*\(|Auth\()[^(),\n]{1,80},\s*[\"']([^\"'\n]+)",
            r"\bwandb login (?:--[\w-]+ )*([\w-]{16,})",
            r"\bcurl\b[^\n]{0,200}? (?:-u|--user) [\"']?[^\s:]+:([^\s\"'$]+)",
        ),
    )
)
_WORTH_A_LOOK = r"(?=[\w.-]{0,60}?(?i:key|token|secret|pass|pw|auth|cred|cookie|webhook|pat|dsn|sig))"
_NAME = rf"(?<![\w.-]){_WORTH_A_LOOK}(?P<name>[\w.-]{{1,80}})"
# A quotation that a cut has left open goes to the end of its line.
_QUOTED = r"[rbuf]{0,2}(?P<quote>\\?(?:\"\"\"|'''|[\"']))(?P<value>(?:\\.|[^\\\n])*?)(?:(?P=quote)|$)"
_GIVEN = r"\\?[\"']?\]?(?:\s*:\s*[\w\[\]| .]{1,30}?(?=\s*=))?\s*(?::=|==?|:)\s*(?:SecretStr\()?"
_NAMED = tuple(
    re.compile(each, re.MULTILINE)
    for each in (
        rf"{_NAME}{_GIVEN}{_QUOTED}",
        rf"(?=--){_NAME}(?:[ \t]+|[\"'],\s*(?![\"']-)|[\"'][^()\n]{{0,80}}\bdefault\s*=\s*){_QUOTED}",
        rf"\(\s*[\"'](?=[A-Z_]+[\"']){_NAME}[\"'](?:,\s*(?:default\s*=\s*)?|\)\s+or\s+){_QUOTED}",
    )
)
_BARE = tuple(
    re.compile(each, re.MULTILINE)
    for each in (
        rf"(?=--){_NAME}(?P<link>=|[ \t]+)(?P<value>[^\s\"'`-][^\s\"'`]*)",
        rf"(?<=[?&;]){_NAME}(?P<link>=)(?P<value>[^\s\"'`&;]+)",
        rf"(?<=%env ){_NAME}(?P<link>[ =])(?P<value>[^\s\"']+)",
        rf"(?<![?&;]){_NAME}(?P<link>=|:[ \t]+| = )(?P<value>[^\s\"'`=][^\s\"'`]*)(?![^\s\"'`])(?![\"']\w)",
    )
)
_CODE = re.compile(r"[A-Za-z_][\w.]*[(\[].*|[(\[{$].*|[A-Za-z_]+\d?(?:\.\w+)*|[rbf]{1,2}")
_REFERENCE = re.compile(r"\$?[A-Z_]+|\$[{(].*|[A-Za-z_]+(?:[(\[].*|(?:\.[A-Za-z_]+)+(?:[(\[].*)?)")


def _is_written_out(name: str, link: str, value: str) -> bool:
    """Without quotes, `token=args.token` is code and `--token is missing` is prose."""
    is_shell = link == "=" and (name.startswith("--") or name.isupper()) and not _REFERENCE.fullmatch(value)
    return is_shell or not _CODE.fullmatch(value) or (looks_random(value) and not _REFERENCE.fullmatch(value))


def _named_spans(text: str) -> Iterator[tuple[str, tuple[int, int]]]:
    for form in _FORMS:
        yield from ((form.pattern, found.span(1)) for found in form.finditer(text))
    for found in (each for form in _NAMED for each in form.finditer(text)):
        if is_secret(found["name"], found["value"]):
            yield found["name"], found.span("value")
    for found in (each for form in _BARE for each in form.finditer(text)):
        name, value = found["name"], found["value"].rstrip(".,:;)]}\\")
        if is_secret(name, value) and _is_written_out(name, found["link"], value):
            yield name, (found.start("value"), found.start("value") + len(value))


def secret_spans(text: str) -> Iterator[tuple[int, int]]:
    return (span for _, span in _named_spans(text))


def secrets_in(text: str) -> Iterator[str]:
    return without_columns((name, text[start:end]) for name, (start, end) in _named_spans(text))


def without_columns(named: Iterable[tuple[str, str]]) -> Iterator[str]:
    """A name with many values is a column of data, such as `token`. To search for each would take minutes."""
    values: dict[str, set[str]] = {}
    for name, value in named:
        values.setdefault(name, set()).add(value)
    return (value for each in values.values() if len(each) <= _MOST_VALUES_OF_A_NAME for value in each - {MASK})
