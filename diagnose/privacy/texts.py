"""Changes every text of a Result, whatever fields it has or gains."""

import copy
import re
from collections.abc import Callable, Iterator
from dataclasses import is_dataclass
from typing import Any, TypeVar

from diagnose.records.data_values import Datum
from diagnose.records.result import ProbeResult

T = TypeVar("T")

HIDDEN = "[hidden]"

# These hold one of a few words of ours, on which programs rely.
_FIXED = {"code", "probe", "severity", "status", "basis", "kind", "target_kind", "placement", "data", "limit_source"}
_HUNK = re.compile(r"@@ -(\d{1,12})(?:,(\d{1,12}))? \+(\d{1,12})(?:,(\d{1,12}))? @@")


def with_texts(whole: T, change: Callable[[str], str]) -> T:
    """A copy, in which a fix that several findings share is still one object."""
    seen: set[int] = set()

    def walk(value: Any) -> Any:
        if isinstance(value, str | Datum):
            return change(str(value))
        if isinstance(value, list | tuple):
            if value and all(isinstance(each, Datum) for each in value):
                return change(", ".join(map(str, value)))
            return list(map(walk, value))
        if isinstance(value, dict):
            return {walk(key): walk(each) for key, each in value.items()}
        if is_dataclass(value) and id(value) not in seen:
            seen.add(id(value))
            fixed = _FIXED | {"name"} if isinstance(value, ProbeResult) else _FIXED
            vars(value).update({name: walk(each) for name, each in vars(value).items() if name not in fixed})
        return value

    changed: T = walk(copy.deepcopy(whole))
    return changed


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
