"""Changes every text of a Result, whatever fields it has or gains."""

import copy
from collections.abc import Callable
from dataclasses import is_dataclass
from typing import Any, TypeVar

from diagnose.records.data_values import Datum
from diagnose.records.pictures import Pictures
from diagnose.records.result import ProbeResult, Result

T = TypeVar("T")

HIDDEN = "[hidden]"

# These hold one of a few words of ours, on which programs rely.
_FIXED = {"code", "probe", "severity", "status", "basis", "kind", "target_kind", "placement", "data", "limit_source"}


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


def all_pictures(result: Result) -> list[Pictures]:
    """Of each version of the job."""
    return [each.pictures for each in (result, result.fixed, result.written) if each]
