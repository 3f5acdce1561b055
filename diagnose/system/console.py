"""Fits plain text to a terminal."""

import shutil
import textwrap

from diagnose.secrets import redact

_MIN_WIDTH, _MAX_WIDTH = 40, 100


def terminal_width() -> int:
    return max(min(shutil.get_terminal_size((_MAX_WIDTH, 0)).columns, _MAX_WIDTH), _MIN_WIDTH)


def printable(text: str) -> str:
    """The user's text, without secrets or anything that a terminal would obey."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in redact(text))


def wrapped(text: str, width: int, indent: int, hanging: int = 0) -> list[str]:
    # A command or a setting stays on one line, so that it can be copied.
    parts = text.split("`")
    parts[1::2] = [part.replace(" ", "\N{NO-BREAK SPACE}") for part in parts[1::2]]
    lines = textwrap.wrap(
        "`".join(parts),
        width,
        initial_indent=" " * indent,
        subsequent_indent=" " * (indent + hanging),
        break_long_words=False,
        break_on_hyphens=False,
    )
    return [line.replace("\N{NO-BREAK SPACE}", " ") for line in lines]
