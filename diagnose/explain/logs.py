"""Reads a log of any size as a stream of overlapping windows."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import BinaryIO

from diagnose.records.errors import UsageError

BLOCK_BYTES = 2**18
_TRACEBACK_CHARACTERS = 2**15
_MESSAGE_CHARACTERS = 2**13

# Scanning these would find nothing, which reads as "no memory error".
_NOT_TEXT = {
    rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|PK\x03\x04": (
        "The log is compressed. Unpack it first, as in `zcat train.log.gz | diagnose explain`."
    ),
    rb"\x89PNG|\xff\xd8\xff|%PDF-": "The log is a picture or a PDF. Copy the error's text into a file, and give that.",
}


@dataclass(frozen=True)
class Window:
    """A message that starts in `body` may have its traceback in `before` and its end in `after`."""

    before: str
    body: str
    after: str
    first_line: int


def read_windows(stream: BinaryIO) -> Iterator[Window]:
    before, line = "", 1
    for body, following in pairwise(chain(_blocks(stream), [""])):
        yield Window(before, body, following[:_MESSAGE_CHARACTERS], line)
        before, line = body[-_TRACEBACK_CHARACTERS:], line + body.count("\n")


def _blocks(stream: BinaryIO) -> Iterator[str]:
    rest = ""
    for text in _decoded(stream):
        text = rest + text
        # Progress bars and JSON make endless lines, so a space has to do where no line ends.
        reach = max(len(text) - _MESSAGE_CHARACTERS, 0)
        end = text.rfind("\n", reach) + 1 or text.rfind(" ", reach) + 1 or len(text)
        if len(text) < 2 * _TRACEBACK_CHARACTERS:
            rest = text
        else:
            rest = text[end:]
            yield text[:end]
    if rest:
        yield rest


def _decoded(stream: BinaryIO) -> Iterator[str]:
    data = stream.read(BLOCK_BYTES)
    for signature, message in _NOT_TEXT.items():
        if re.match(signature, data):
            raise UsageError(message)
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    decoder = codecs.getincrementaldecoder("utf-16" if wide else "utf-8-sig")(errors="replace")
    while data:
        # Dropping NULs also recovers UTF-16 that PowerShell appended to a UTF-8 log.
        yield decoder.decode(data).replace("\0", "")
        data = stream.read(BLOCK_BYTES)
