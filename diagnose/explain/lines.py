"""Undoes what terminals, launchers and loggers do to a message."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from diagnose.explain.logs import Window

_ESCAPED_CHARACTER = re.compile(r"\\{1,8}(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|([nrt]))")
_LETTER_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_TERMINAL_CODE = re.compile(r"(?:\x1b|\^\[|#033)\[[0-?]{0,40}[@-~]|\x1b\][^\x07\x1b]{0,500}(?:\x07|\x1b\\)|\x1b\(B")
_JSON_FRAME = re.compile(r'^\{"log": ?"|", ?"stream": ?"std(?:err|out)".{0,200}$|",$')
_LINE_NUMBER = re.compile(r"^ *\d+\t")
_NOT_ASCII = re.compile(r"[^ -~\t\r\n]+")
_RANK = re.compile(r"\[(?:rank ?|default)(\d{1,6})\]:?", re.IGNORECASE)
_LEADING_WORD = re.compile(r"\s*\S+")
_DIGITS = re.compile(r"\d+")
_PREFIX_END = re.compile(r".*(?:[\]:|)>#-]|\d:\d\S*)|\s*(?:[EF]|DEBUG|INFO|WARN(?:ING)?|ERROR|CRITICAL|std(?:err|out))")
_MESSAGE_WORD = re.compile(r"memory\b|alloc|\boom|kill|invalid|exit|signal|cuda\b|cudnn\b|\bvm\b", re.IGNORECASE)
_LONGEST_PREFIX = 200


@dataclass(frozen=True)
class Line:
    number: int
    rank: int | None
    text: str
    in_body: bool


def lines_by_writer(window: Window) -> list[list[Line]]:
    """Ranks write at the same time, so their lines are sorted apart before wrapped ones are joined."""
    writers: dict[int | None, list[Line]] = defaultdict(list)
    previous: dict[int | None, str] = {}
    writer = None
    for number, raw, in_body in _numbered(window):
        for rank, part in _split_at_ranks(_plain(raw)):
            # A terminal wraps a line after it was tagged, so an untagged line stays with the one above.
            writer = writer if rank is None else rank
            for piece in filter(str.strip, part.splitlines()):
                prefix = _shared_prefix(piece, previous.get(rank, ""))
                previous[rank] = piece
                writers[writer].append(Line(number, rank, piece[prefix:].strip(), in_body))
    return list(writers.values())


def _split_at_ranks(text: str) -> list[tuple[int | None, str]]:
    lead, *tagged = _RANK.split(text)
    parts: list[tuple[int | None, str]] = list(zip(map(int, tagged[::2]), tagged[1::2], strict=True))
    # What stands before a tag is a prefix, unless another writer's line was left unfinished.
    return parts if parts and not _MESSAGE_WORD.search(lead) else [(None, lead), *parts]


def _numbered(window: Window) -> Iterator[tuple[int, str, bool]]:
    number = window.first_line - window.before.count("\n")
    for text, in_body in ((window.before, False), (window.body, True), (window.after, False)):
        for offset, raw in enumerate(text.split("\n")):
            yield number + offset, raw, in_body
        number += text.count("\n")


def _plain(raw: str) -> str:
    text = _LINE_NUMBER.sub("", raw.rstrip())
    if '"' in text:
        text = _JSON_FRAME.sub("", text)
    if "\\" in text:
        text = _ESCAPED_CHARACTER.sub(_unescape, text)
    return _NOT_ASCII.sub(" ", _TERMINAL_CODE.sub("", text))


def _unescape(escape: re.Match[str]) -> str:
    return _LETTER_ESCAPES[escape[3]] if escape[3] else chr(int(escape[1] or escape[2], 16))


def _shared_prefix(text: str, previous: str) -> int:
    """The length of the prefix of `text`: what it repeats of the line before, apart from digits, up to a separator.

    Loggers have too many formats to list, but each repeats itself.
    """
    end = 0
    words = _LEADING_WORD.finditer(text[:_LONGEST_PREFIX].rstrip())
    for word, earlier in zip(words, previous[:_LONGEST_PREFIX].split(), strict=False):
        if _DIGITS.sub("0", word[0].lstrip()) != _DIGITS.sub("0", earlier) or _MESSAGE_WORD.search(word[0]):
            break
        if _PREFIX_END.fullmatch(word[0].lstrip()):
            end = word.end()
    return end
