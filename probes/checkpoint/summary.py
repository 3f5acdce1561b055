"""Says what was checked of a job that saves, and what was not."""

from collections.abc import Iterator

from diagnose.probe import Case
from diagnose.records.sizes import format_size

from ..wording import counted
from .footprint import footprint, free_space, peak
from .resume_code import resumed_restart
from .save_code import has_unseen_save, trained_saves


def _against(case: Case, needed: int, free: int | None) -> str:
    if free is None:
        return ""
    if case.disk is not None:
        return f", where {format_size(free)} is free"
    return ", which fits" if needed <= free else ", which does not fit"


def describe(case: Case) -> Iterator[str]:
    record, series = case.evidence.checkpoints, footprint(case)
    if any(save.size is None for save in record.saves):
        yield "the size of its saves is unknown, since the model could not be built at its real shape"
    elif series:
        largest, free = max(series, key=lambda each: each.size * each.kept), free_space(case, series)
        count = ("" if largest.is_counted else "at least ") + counted(largest.kept, "save")
        size, needed = format_size(largest.size), peak(series)
        against = _against(case, needed, free)
        yield f"keeps {count} of an estimated {size}, and needs {format_size(needed)} of disk{against}"
        if free is None:
            yield "give --disk to compare that with the disk where it trains"
    if any(save.reload for save in trained_saves(case)):
        yield "the saved model was loaded again and compared"
    if has_unseen_save(case):
        yield "a further save in the source was not rehearsed"
    if record.resumings:
        yield "the checkpoint to resume from was looked at, and not loaded"
    if resumed_restart(case):
        yield "it was interrupted, and resumed from its checkpoint"
