"""Reads a file that the user named, and says why one cannot be read or parsed."""

import re
from pathlib import Path

from diagnose.records.errors import UsageError

NO_BREAK_SPACE_ADVICE = "holds a no-break space. Replace it with a plain space"

# What copying, downloading and merging leave in a file. A parser's own message names none of them.
_MISTAKES = {
    r"\A\s*<(?i:!doctype|html)": "starts a web page. Download the raw file",
    r"\Aversion https://git-lfs": "starts a Git LFS pointer. Run `git lfs pull`",
    r"^<{7} ": "starts a merge conflict. Resolve it",
    r"^```": "is a Markdown code fence. Remove it",
    r"^[^#\n]*\xa0": NO_BREAK_SPACE_ADVICE,
}
_JSON_MISTAKES = {
    r"^[ \t]*(?://|/\*|#)|,[ \t]*(?://|#)": "holds a comment, which JSON does not allow. Remove it",
    r",\s*[}\]]": "has a comma before a closing bracket, which JSON does not allow. Remove it",
}
_JSON_STRING = re.compile(r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"?')


def read_file(path: Path, name: str, max_bytes: int, if_too_big: str, if_absent: str = "Check its path.") -> bytes:
    """The last two arguments tell the user what to do next."""
    try:
        if not path.is_file():
            raise UsageError(f"{name} {'is not a regular file' if path.exists() else 'does not exist'}. {if_absent}")
        if path.stat().st_size > max_bytes:
            limit = f"{max_bytes >> 20} MiB" if max_bytes >> 20 else f"{max_bytes >> 10} KiB"
            raise UsageError(f"{name} is over {limit}. {if_too_big}")
        return path.read_bytes()
    except OSError as error:
        raise UsageError(f"{name} cannot be read: {error.strerror}. Check its path and permissions.") from None


def likely_mistake(text: str, is_json: bool) -> str | None:
    """For a text that did not parse: the line of a common mistake, and how to correct it."""
    text = _JSON_STRING.sub('""', text) if is_json else text
    for pattern, advice in (_MISTAKES | _JSON_MISTAKES if is_json else _MISTAKES).items():
        if found := re.search(pattern, text, re.MULTILINE):
            line = text.count("\n", 0, found.start()) + 1
            return f"Line {line} {advice}."
    return None
