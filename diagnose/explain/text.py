"""Renders a `LogReport`, for people and as JSON."""

import json
import textwrap
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from diagnose.explain.records import Cause, Explanation, Kind, LoggedError, LogReport, Verdict
from diagnose.records.result import SCHEMA
from diagnose.records.sizes import format_size
from diagnose.system.console import wrapped

_LISTED_LINES = 8
_TITLES = {
    Kind.GPU_ALLOCATOR: "out of GPU memory",
    Kind.GPU_DRIVER: "out of GPU memory",
    Kind.MPS_ALLOCATOR: "out of GPU memory",
    Kind.MPS_WATERMARK: "invalid watermark ratio",
    Kind.METAL_BUFFER: "buffer too large",
    Kind.TENSOR_ALLOCATOR: "out of device memory",
    Kind.IPU_TILE: "out of tile memory",
    Kind.IPU_STREAM: "stream too long",
    Kind.HOST_ALLOCATOR: "out of RAM",
    Kind.MACHINE_OOM_KILL: "killed for lack of RAM",
    Kind.CGROUP_OOM_KILL: "killed for lack of RAM",
    Kind.REPORTED_OOM_KILL: "killed for lack of RAM",
    Kind.KILLED: "killed",
    Kind.WORKER_BUS_ERROR: "bus error in a worker",
}
_CAUSES = {
    Cause.MODEL_TOO_BIG: "a model that is too big",
    Cause.HUGE_BATCH: "a batch or input that is too big",
    Cause.FRAGMENTATION: "fragmentation",
    Cause.SHAPE_CHURN: "shape churn",
    Cause.OTHER_PROCESS: "another process",
    Cause.OOM_KILLER: "the kernel's OOM killer",
    Cause.ACCUMULATION: "tensors that pile up",
    Cause.WRONG_SHAPE: "a wrong shape",
    Cause.OUTSIDE_ALLOCATOR: "another library in this process",
    Cause.LIMIT: "a limit below the device's memory",
    Cause.INVALID_SETTING: "an invalid setting",
    Cause.SHARED_MEMORY: "too little shared memory",
    Cause.OUTSIDE_KILL: "a kill that is not about memory",
}
_LABELS = {
    "reserved_unallocated_bytes": "reserved but unused",
    "mps_allocated_bytes": "MPS allocated",
    "gpu_index": "GPU",
    "total_vm_bytes": "address space",
    "anon_rss_bytes": "resident",
}


def as_json(report: LogReport) -> str:
    errors = [
        {**asdict(each.error), "decided": each.verdict.decided, **asdict(each.verdict)} for each in report.explanations
    ]
    return json.dumps(
        {
            "schema": SCHEMA,
            "input": report.input,
            "errors": errors,
            "omitted": report.omitted,
            "error": report.unreadable,
        }
    )


def as_text(report: LogReport, width: int) -> str:
    if not report.explanations:
        hint = "Errors go to standard error, so capture it with `2>&1`. If a job died silently on Linux, try:"
        lines = [f"Found no known memory error in {report.input}.", *wrapped(hint, width, 0)]
        return "\n".join([*lines, "  journalctl -k | diagnose explain"])
    # Ranks and retries fail alike, with figures that differ a little.
    groups: dict[object, list[Explanation]] = {}
    for each in report.explanations:
        groups.setdefault((each.error.kind, each.error.device, *each.verdict.candidates), []).append(each)
    sections = ["\n".join(_section(report.input, group, width)) for group in groups.values()]
    if report.omitted:
        sections.append(f"Left out {report.omitted:,} more from the middle of the log.")
    return "\n\n".join(sections)


def _section(name: str, group: list[Explanation], width: int) -> Iterator[str]:
    error, verdict = group[0].error, group[0].verdict
    where = error.device + ("" if error.rank is None else f", rank {error.rank}")
    yield f"{name}:{error.line}: {_TITLES[error.kind]} ({where})"
    if (count := sum(each.error.count for each in group)) > 1:
        yield from wrapped(_repeats(count, group[1:]), width, 2)
    yield from _figures(error, width)
    yield ""
    if verdict.decided:
        yield f"  Likely cause: {_CAUSES[verdict.candidates[0].cause]}."
    else:
        yield "  The figures do not decide the cause." if error.figures else "  The message does not decide the cause."
    yield from wrapped(" ".join(verdict.reasoning), width, 4)
    yield ""
    yield from _next_steps(verdict, width)


def _repeats(count: int, others: list[Explanation]) -> str:
    if not others:
        return f"Logged {count:,} times."
    lines = ", ".join(str(each.error.line) for each in others[:_LISTED_LINES])
    more = " and more" if len(others) > _LISTED_LINES else ""
    return f"The first of {count:,} alike. Other figures are at line{'s' * (len(others) > 1)} {lines}{more}."


def _figures(error: LoggedError, width: int) -> Iterator[str]:
    rows = {
        _LABELS.get(name, name.removesuffix("_bytes").replace("_", " ")): _value(name, value)
        for name, value in error.figures.items()
    }
    if error.phase:
        rows["raised during"] = error.phase
    column = max(map(len, rows), default=0)
    for label, value in rows.items():
        yield from textwrap.wrap(
            value or "none", width, initial_indent=f"  {label:<{column}}  ", subsequent_indent=" " * (column + 4)
        )


def _value(name: str, value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(_value(name, item) for item in value)
    return format_size(value) if name.endswith("_bytes") else str(value)


def _next_steps(verdict: Verdict, width: int) -> Iterator[str]:
    if verdict.decided:
        yield "  Next step:"
        yield from wrapped(verdict.candidates[0].next_step, width, 4)
    else:
        yield "  Candidates, each with its next step:"
        for candidate in verdict.candidates:
            cause = _CAUSES[candidate.cause]
            yield from wrapped(f"- {cause[0].upper()}{cause[1:]}. {candidate.next_step}", width, 4, hanging=2)
    if verdict.command:
        size = "the Mac's RAM" if "mps" in verdict.command else "the card's memory"
        note = f", with {size} as SIZE" if verdict.command.endswith("SIZE") else ""
        yield ""
        yield f"  To see what your script needs{note}:"
        yield f"    {verdict.command}"
