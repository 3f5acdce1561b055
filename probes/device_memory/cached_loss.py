"""Where a loss takes its negatives from the batch, its cached form keeps the batch and embeds it in parts."""

import ast
from collections.abc import Iterator

from diagnose.fixes.editor import together
from diagnose.jobs.source import Edit
from diagnose.memory.device.trace import Group
from diagnose.probe import Candidate

from .job_code import JobCode
from .loads import Load

_CACHED = "Cached"
_HAVE_A_CACHED_FORM = ("MultipleNegativesRankingLoss", "MultipleNegativesSymmetricRankingLoss", "GISTEmbedLoss")
_USUAL_PART = 32  # The library's default.
_PARTS = (32, 16, 8, 4, 2, 1)


def _losses(load: Load) -> list[str]:
    setup = load.section.trainer if load.section.kind == "training" else None
    return [name for name in (setup.losses if setup else ()) if name.removeprefix(_CACHED) in _HAVE_A_CACHED_FORM]


def cached_name(load: Load) -> str | None:
    return next((_CACHED + name.removeprefix(_CACHED) for name in _losses(load)), None)


def _in_parts(code: JobCode, call: ast.Call, rows: int) -> list[Edit]:
    editor, name = code.editor, code.program.callee(call)
    sizing = editor.set_keyword(call, "mini_batch_size", rows)
    if name.startswith(_CACHED):
        return sizing
    if isinstance(call.func, ast.Attribute):
        return together(editor.rename_callee(call, _CACHED + name), sizing)
    package, found, _ = (code.program.qualified(call.func) or "").partition(".losses.")
    if not found:
        return []
    spelling, imports = editor.imported(f"{package}.losses", _CACHED + name, call)
    return together(imports + editor.replace(call.func, spelling), sizing)


def _rows_at_once(load: Load, code: JobCode, call: ast.Call) -> int:
    if not code.program.callee(call).startswith(_CACHED):
        return load.shape.rows
    given = code.program.argument(call, "mini_batch_size")
    value = code.program.origin(given) if given else None
    rows = value.value if isinstance(value, ast.Constant) and isinstance(value.value, int) else _USUAL_PART
    return min(rows, load.shape.rows)


def cached_losses(load: Load, code: JobCode) -> Iterator[Candidate]:
    """The largest part that should fit, and a smaller one in case that estimate is too low."""
    calls = code.program.calls(*_losses(load))
    at_once = max((_rows_at_once(load, code, call) for call in calls), default=0)

    def fits(rows: int) -> bool:
        def factor(group: Group) -> float:
            return rows / at_once if group.section == load.peak.number and any(group.growth) else 1

        return load.estimate(load.shape, factor) <= load.room

    for rows in [each for each in _PARTS if each < at_once and fits(each)][:3:2]:
        summary = f"Use `{cached_name(load)}`, which embeds {rows} at a time and keeps all negatives of the batch."
        yield Candidate(summary, together(*(_in_parts(code, call, rows) for call in calls)), safe=True)
