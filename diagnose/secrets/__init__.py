"""Keeps credentials out of anything that we print.

A secret is masked where its form or the name beside it gives it away. One that was seen in the environment, the
arguments or the job's files is also masked by its value, wherever that turns up.
"""

import json
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from functools import lru_cache
from urllib.parse import quote

from diagnose.secrets.forms import MASK, secret_spans, secrets_in
from diagnose.secrets.names import is_plain_word, is_secret

_SHORTEST = 4
_UNMISTAKABLE = 8  # A shorter value counts only as a whole word.
_SHORTEST_PART, _LONGEST_WORD = 6, 12

_remembered: set[str] = set()


def remember(values: Iterable[str]) -> None:
    """From now on these are masked everywhere in this process, also in a traceback of our own."""
    _remembered.update(values)


def remember_arguments(words: Iterable[str]) -> None:
    remember(_in_arguments(list(words)))


def _in_arguments(words: list[str]) -> Iterator[str]:
    for word, following in zip(words, [*words[1:], ""], strict=False):
        yield from secrets_in(word)
        name, equals, value = word.partition("=")
        if not equals:
            value = following if word.startswith("-") and not following.startswith("--") else ""
        if is_secret(name, value):
            yield value


@lru_cache(maxsize=4096)
def _in_variable(name: str, value: str) -> tuple[str, ...]:
    return (*secrets_in(value), *[value] * is_secret(name, value, is_variable=True))


@lru_cache(maxsize=4096)
def _spellings(secret: str) -> set[str]:
    """As messages, URLs and shells write it. A key of several lines is also quoted line by line."""
    whole = {secret, " ".join(secret.split()), repr(secret)[1:-1], json.dumps(secret)[1:-1], shlex.quote(secret)[1:-1]}
    whole.discard(secret[1:-1])  # What is left where `shlex` added no quotes.
    whole.add(quote(secret, safe="", errors="replace"))
    lines = {line.strip() for line in secret.splitlines() if len(line.strip()) > _LONGEST_WORD}
    return {each for each in whole | lines if len(each) >= _SHORTEST}


def _known() -> set[str]:
    in_environment = (each for name, value in os.environ.items() for each in _in_variable(name, value))
    return {spelling for secret in (*_remembered, *in_environment) for spelling in _spellings(secret)}


def shared_start(one: str, other: str) -> str:
    return os.path.commonprefix([one, other])  # noqa: RUF071 - these are no paths


def _starts(secret: str, text: str) -> Iterator[tuple[int, int]]:
    """Where the text holds the secret, or as much of its start as a cut has left."""
    for found in re.finditer(re.escape(secret[:_SHORTEST]), text):
        start = found.start()
        part = shared_start(secret, text[start : start + len(secret)])
        end = start + len(part)
        stands_alone = not (text[start - 1 : start].isalnum() or text[end : end + 1].isalnum())
        if part == secret:
            is_it = stands_alone or len(part) >= _UNMISTAKABLE
        elif is_plain_word(part.strip("-_ ")) and len(part) < _LONGEST_WORD:
            is_it = False
        else:
            is_cut = end == len(text) or text.startswith(("...", "…"), end)
            is_it = len(part) >= _LONGEST_WORD or (stands_alone and (is_cut or len(part) >= _SHORTEST_PART))
        if is_it:
            yield start, end


def _places(secret: str, text: str) -> Iterator[tuple[int, int]]:
    yield from _starts(secret, text)
    if secret[-_SHORTEST:] in text:  # Some libraries cut a long value's start or middle.
        yield from ((len(text) - end, len(text) - start) for start, end in _starts(secret[::-1], text[::-1]))


def redact(text: str) -> str:
    if len(text) < _SHORTEST:
        return text
    spans = [*secret_spans(text), *(span for secret in _known() for span in _places(secret, text))]
    pieces: list[str] = []
    position = 0
    for start, end in sorted(spans):
        if start > position or not pieces:
            pieces += [text[position:start], MASK]
        position = max(position, end)
    return "".join(pieces) + text[position:]
