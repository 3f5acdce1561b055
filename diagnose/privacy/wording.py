"""Tells the wording of a message from the values in it. Whatever no code accounts for may be data."""

import ast
import builtins
import re
import warnings
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from pathlib import Path

from diagnose.jobs.config_file import ConfigFile
from diagnose.jobs.job import Job
from diagnose.privacy import literals
from diagnose.privacy.keywords import given_names, keywords_of
from diagnose.records.evidence import Quotation

Span = tuple[int, int]

_PLACEHOLDER = re.compile(r"\{[^{}]*\}|%(?:\(\w+\))?[-.\d]*[a-z]")
_QUOTED = re.compile(r"""(?<!\w)b?(['"`])(?:\\.|.)*?(?:\1(?!\w)|$)""")
_NUMBER = re.compile(r"(?<![\w.])-?\d[\d.]*(?:e[-+]?\d+|(?:x\d+)+)?(?!\w)")
_OF_CODE = re.compile(
    r"\w*(?:Error|Exception|Tensor)|None(?:Type)?|True|False|torch|numpy|Size|ndarray|nan|inf|cuda|cpu|mps"
    r"|u?int\d+|b?float\d+|[bf]f?p?(?:16|32)|x|and|or"
)
# The names of options, source files and classes.
_NAMED = re.compile(r"(?<!\w)--[a-z][\w-]*|[^\s'\"(]+\.py\b|'[\w.]+' object|(?:module|class|type object) '[\w.]+'")
_MEASURES = re.compile(
    r"(?i)size|shape|dim|length|steps|column|position|\brows?\b|status|errno|version|(?<![a-z])(?:line|base|expected)"
)
_A_VALUE = re.compile(r"(?i)(?:value|label|target|index|indice|id|token|class|key)s?\W*(?:is\W*|of\W*)?$")
_UNIT = re.compile(r" ?(?:[KMGT]i?B|bytes|s)\b")
# Python's own messages of these kinds quote names of the code, apart from what `given_names` finds.
_ABOUT_CODE = ("TypeError", "NameError", "UnboundLocalError", "ImportError", "ModuleNotFoundError")
_END_OF_WORDING = re.compile(r"(?<!\))(?<![Ee]rror): |[{]|$")
_REACH = {"job": 12, "library": 60, "native code": 60}  # How far before a number a word may say that it is a size.


def _phrases(texts: Iterable[object]) -> set[str]:
    """A space is kept at the end of one that stood among other words, and so is no mere name."""
    pieces = (piece for text in texts for piece in _PLACEHOLDER.split(str(text)) if re.search(r"[^\W\d]", piece))
    return {" ".join(piece.split()) + " " * bool(re.search(r"\s", piece)) for piece in pieces}


@lru_cache(maxsize=64)
def _of_library(file: str) -> tuple[set[str], set[str]]:
    """Its phrases and its names."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(Path(file).read_bytes())
    except (OSError, SyntaxError):  # It was generated, or went with the rehearsal's folder.
        return set(), set()
    return _phrases(each.value for each in literals.strings(tree)), set(literals.identifiers(tree))


def _occurrences(phrase: str, text: str) -> Iterator[Span]:
    if phrase in text:
        edges = (r"(?<!\w)" if phrase[0].isalnum() else "", r"(?!\w)" if phrase[-1].isalnum() else "")
        yield from (found.span() for found in re.finditer(re.escape(phrase).join(edges), text))


def _native_wording(quotation: Quotation) -> Iterator[Span]:
    """No source is at hand. Python, torch and Arrow put a value in quotes or after a colon."""
    text, kind = quotation.text, quotation.error_type
    if kind == "KeyError":
        return
    end = _END_OF_WORDING.search(text)
    position, limit = 0, end.start() if end and kind not in _ABOUT_CODE else len(text)
    quoted = [each.span() for each in _QUOTED.finditer(text)]
    if kind in _ABOUT_CODE:
        is_of_names = kind != "TypeError" or "argument" in text or "operand" in text
        values = [span for span in quoted if not (is_of_names and re.fullmatch(r".[\w.]+.", text[slice(*span)]))]
    else:
        values = sorted([*quoted, *(each.span() for each in _NUMBER.finditer(text))])
    for start, stop in [*values, (limit, limit)]:
        yield position, min(start, limit)
        position = max(position, stop)


def _is_a_measure(quotation: Quotation, number: re.Match[str]) -> bool:
    before = quotation.text[max(number.start() - _REACH[quotation.raised_by], 0) : number.start()]
    if _UNIT.match(quotation.text, number.end()):
        return True
    return "." not in number[0].rstrip(".") and bool(_MEASURES.search(before)) and not _A_VALUE.search(before)


class Wording:
    """What a job's own code and settings account for."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self.columns: set[str] = set()  # Their names are public, and trainers pass them as keywords.

    @cached_property
    def _own_phrases(self) -> set[str]:
        job = self._job
        texts = [str(job.cwd), *job.arguments, *(word.rpartition("=")[2] for word in job.arguments)]
        for source in job.sources.values():
            texts += [*(str(each.value) for each in literals.messages(source.tree)), *literals.settings(source.tree)]
            texts += re.findall(r"[\w./-]+", source.text) if isinstance(source, ConfigFile) else []
        return _phrases(texts)

    @cached_property
    def names(self) -> set[str]:
        trees = (source.tree for source in self._job.sources.values())
        words = {each for each in self._own_phrases if each.isidentifier()}
        return {*dir(builtins), *words, *(name for tree in trees for name in literals.identifiers(tree))}

    @cached_property
    def words(self) -> set[str]:
        """Those that its names are made of."""
        return {word for each in self.names | self._own_phrases for word in re.findall(r"[^\W\d_]+", each)}

    @cached_property
    def _keywords(self) -> set[str]:
        return keywords_of(self._job)

    def _vocabulary(self, quotation: Quotation) -> tuple[set[str], set[str]]:
        """The phrases and the names of the job, and of the libraries that raised the exception."""
        libraries = [_of_library(file) for file in quotation.library_files]
        phrases = self._own_phrases.union(*(each for each, _ in libraries))
        return phrases, self.names.union(quotation.class_names, *(each for _, each in libraries))

    def names_from_data(self, quotation: Quotation) -> Iterator[re.Match[str]]:
        """Those of `given_names` that no code, setting or column spells."""
        for given in given_names(quotation):
            spelt = self._keywords.union(self.columns, *self._vocabulary(quotation))
            words = re.findall(r"\w+", given[1])
            if not (words and all(word in spelt or _OF_CODE.fullmatch(word) for word in words)):
                yield given

    def values_in(self, quotation: Quotation) -> list[Span]:
        text, (phrases, names) = quotation.text, self._vocabulary(quotation)
        from_data = [each.span(1) for each in self.names_from_data(quotation)]
        spans = [span for phrase in phrases if phrase.endswith(" ") for span in _occurrences(phrase[:-1], text)]
        spans += [each.span() for each in _NAMED.finditer(text)]
        spans += _native_wording(quotation) if quotation.raised_by == "native code" else ()
        # The wording is blanked. A stretch that is left stays only if all of it is names and measures.
        rest = list(text)
        for start, end in spans:
            rest[start:end] = "\0" * len(rest[start:end])
        known = [each.span() for each in _NUMBER.finditer(text) if _is_a_measure(quotation, each)]
        known += [span for phrase in phrases if not phrase.endswith(" ") for span in _occurrences(phrase, text)]
        known += {each.span(1) for each in given_names(quotation)} - set(from_data)

        def is_known(word: re.Match[str]) -> bool:
            is_within = any(start <= word.start() and word.end() <= end for start, end in known)
            return is_within or word[0] in names or _OF_CODE.fullmatch(word[0]) is not None

        values = [
            gap.span()
            for gap in re.finditer(r"[^\0 :,](?:[^\0]*[^\0 :,])?", "".join(rest))
            if not all(map(is_known, re.compile(r"\w+").finditer(text, *gap.span())))
            if gap.end() < len(text) or not _is_cut_short(gap[0], phrases)
        ]
        return _joined(text, values + from_data)


def _is_cut_short(ending: str, phrases: set[str]) -> bool:
    return " " in ending and any(phrase.startswith(ending) for phrase in phrases)


def _joined(text: str, values: list[Span]) -> list[Span]:
    """A row may happen to hold a word of the code, or quotes of its own."""
    quoted = [each.span() for each in _QUOTED.finditer(text)]
    around = [(start, end) for start, end in quoted if any(start < stop and begin < end for begin, stop in values)]
    closing = max(text.rfind(mark) for mark in "'\"") + 1
    around += [(start, closing) for start, end in around if text[end : end + 1] == " " and _is_unpaired(text[end:])]
    joined: list[Span] = []
    for start, end in sorted(values + around):
        start = len(text[:start].rstrip("{["))
        if joined and len(text[joined[-1][1] : start].split()) <= 1:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined


def _is_unpaired(text: str) -> bool:
    return re.search(r"""['"](?!\w)""", _QUOTED.sub("", text)) is not None
