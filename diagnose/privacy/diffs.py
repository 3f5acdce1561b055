"""Changes the text of a diff so that it still applies, where that can be done."""

import re
from collections.abc import Callable, Iterator

_HUNK = re.compile(r"@@ -(\d{1,12})(?:,(\d{1,12}))? \+(\d{1,12})(?:,(\d{1,12}))? @@")


def is_diff(text: str) -> bool:
    return text.startswith("--- ") and "\n@@ -" in text


def changed_in_place(text: str, change: Callable[[str], str]) -> str:
    """A diff loses its context before it is changed, so that it still applies if only the context had to be."""
    changed = change(text)
    return change("".join(_without_context(text))) if changed != text and is_diff(text) else changed


def _without_context(diff: str) -> Iterator[str]:
    old = new = old_left = new_left = 0
    run: list[str] = []

    def finished_run() -> Iterator[str]:
        removed, added = (sum(line.startswith(sign) for line in run) for sign in "-+")
        if removed or added:  # An empty side is numbered by the line before it.
            yield f"@@ -{old - max(removed, 1)},{removed} +{new - max(added, 1)},{added} @@\n"
            yield from run
        run.clear()

    for line in re.findall(r"[^\n]*\n|[^\n]+", diff):
        if line.startswith("\\"):
            run.append(line)
        elif old_left > 0 or new_left > 0:
            is_old, is_new = line[0] != "+", line[0] != "-"
            if is_old and is_new:
                yield from finished_run()
            else:
                run.append(line)
            old, new, old_left, new_left = old + is_old, new + is_new, old_left - is_old, new_left - is_new
        else:
            yield from finished_run()
            if hunk := _HUNK.match(line):
                old_left, new_left = int(hunk[2] or 1), int(hunk[4] or 1)
                old, new = int(hunk[1]) + (not old_left), int(hunk[3]) + (not new_left)
            else:
                yield line
    yield from finished_run()
