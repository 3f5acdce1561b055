"""Results as JSON, and back. Later releases must keep reading schema 1."""

import json
import re
from collections.abc import Iterator
from dataclasses import asdict
from functools import cache
from typing import Any

from diagnose.records.errors import UsageError
from diagnose.records.pictures import Pictures
from diagnose.records.result import SCHEMA, Fix, Memory, Result

_WAY_OUT = "Save one with: diagnose check INPUT --format json > result.json"
_BLANK = re.compile(r"\s*")
_LARGEST_NUMBER = 2**80


def dumps(result: Result) -> str:
    return json.dumps({"schema": SCHEMA, **asdict(result)}, allow_nan=False)


def loads(text: str | bytes, name: str) -> list[Result]:
    """One object a line, as we write them, or indented or gathered in a list, as `jq` does."""
    try:
        decoded = text if isinstance(text, str) else text.decode(json.detect_encoding(text))
        results = [_result(each, name) for each in _objects(decoded)]
    except json.JSONDecodeError as error:
        problem = f"line {error.lineno}, column {error.colno}: {error.msg}"
        raise UsageError(f"{name} is not JSON, or is cut short ({problem}). {_WAY_OUT}") from None
    except (ValueError, RecursionError):
        raise UsageError(f"{name} is not a result of diagnose. {_WAY_OUT}") from None
    if not results:
        raise UsageError(f"{name} holds no result. {_WAY_OUT}")
    return results


def _in_range(text: str) -> Any:
    """No size or count is anywhere near the bound, and the arithmetic of a picture fails far beyond it."""
    number = int(text) if text.lstrip("-").isdigit() else float(text)
    if not abs(number) < _LARGEST_NUMBER:
        return text
    return number


def _objects(text: str) -> Iterator[Any]:
    decoder = json.JSONDecoder(parse_int=_in_range, parse_float=_in_range, parse_constant=_in_range)
    position = 0
    while (blank := _BLANK.match(text, position)) and blank.end() < len(text):
        value, position = decoder.raw_decode(text, blank.end())
        yield from value if isinstance(value, list) else [value]


@cache
def _adapter() -> Any:
    from pydantic import TypeAdapter  # Slow to import.

    return TypeAdapter(Result)


def _result(fields: Any, name: str) -> Result:
    from pydantic import ValidationError

    if not isinstance(fields, dict) or not isinstance(fields.get("schema"), int):
        raise ValueError
    if fields["schema"] > SCHEMA:
        raise UsageError(
            f"{name} has schema {fields['schema']}, and this release reads up to {SCHEMA}. Upgrade pytest-diagnose."
        )
    if missing := [key for key in ("probes", "findings") if key not in fields]:  # Or it would read as a pass.
        raise UsageError(f"{name} is damaged: it has no `{missing[0]}`. {_WAY_OUT}")
    try:
        # A file name that is not UTF-8 holds surrogates, which the JSON mode of pydantic refuses.
        text = json.dumps(fields, ensure_ascii=False).encode(errors="replace")
        result: Result = _adapter().validate_json(text, strict=True)
    except ValidationError as error:
        first = error.errors()[0]
        raise UsageError(
            f"{name} is damaged at `{'.'.join(map(str, first['loc']))}`: {first['msg']}. {_WAY_OUT}"
        ) from None
    parts = [
        (result.memory, result.pictures),
        *([(result.fixed.memory, result.fixed.pictures)] if result.fixed else []),
    ]
    if flawed := next((part for each in parts for part, is_sound in _soundness(*each) if not is_sound), None):
        raise UsageError(f"{name} is damaged: its `{flawed}` holds impossible figures. {_WAY_OUT}")
    _share_fixes(result)
    return result


def _soundness(memory: Memory, pictures: Pictures) -> Iterator[tuple[str, bool]]:
    """What the reports rely on, beyond the types."""
    if device := memory.device:
        yield "device", bool(device.phases) and len(device.reserved_range_bytes or [0, 0]) == 2
        yield "device", all(0 <= size <= device.peak_allocated_bytes > 0 for size in device.breakdown.values())
        yield "device", all(1 <= len(each.batches.worst_shape) <= 3 for each in device.phases if each.batches)
    if host := memory.host:
        yield "host", host.peak_bytes > 0 and len(host.peak_range_bytes) == 2
    if ipu := memory.ipu:
        yield "ipu", 0 <= ipu.marginal_from_bytes <= ipu.limit_bytes > 0
        for program in filter(None, (ipu.train, ipu.inference)):
            yield "ipu", 0 < len(program.per_ipu_bytes) == len(program.breakdowns) == len(program.layers_per_ipu)
            yield "ipu", 1 <= len(program.shape) <= 3
    if step := pictures.step:
        yield "step", bool(step.moved_bytes) and all(len(s) == len(step.moved_bytes) for s in step.categories.values())
    yield "lengths", all(each.rows for each in pictures.lengths)


def _share_fixes(result: Result) -> None:
    """A fix that cures several findings is one object."""
    known: list[Fix] = []
    for finding in result.findings:
        if finding.fix:
            known.append(finding.fix)
            finding.fix = known[known.index(finding.fix)]
