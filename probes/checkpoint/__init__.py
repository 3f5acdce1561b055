"""Checkpoints that are not saved, are saved in part, do not load, do not resume or do not fit the disk."""

from diagnose.probe import Case, Coverage, Probe

from ..shared import example_of, why_unfinished
from . import (
    disk_full,
    live_snapshot,
    load_crashes,
    names_mismatch,
    never_saved,
    overwrites_earlier,
    reload_differs,
    resume_incomplete,
    resume_missing,
    save_crashes,
    saved_too_early,
    time_limit,
    tokenizer_not_saved,
    weights_left_out,
)
from .resume_code import may_resume_badly
from .summary import describe

_RULES = (
    *(save_crashes, never_saved, saved_too_early, live_snapshot, weights_left_out, tokenizer_not_saved),
    *(names_mismatch, reload_differs, load_crashes, resume_missing, resume_incomplete, disk_full, overwrites_earlier),
    time_limit,
)


def _coverage(case: Case) -> Coverage:
    evidence = case.evidence
    if case.program.job.is_for_ipus:
        return Coverage("not_applicable", "the saves of an IPU job are not rehearsed")
    if reason := why_unfinished(case):
        return Coverage("inconclusive", reason)
    if not evidence.training_runs:
        return Coverage("not_applicable", "the job does not train")
    if not any(save.holds_trained for save in evidence.checkpoints.saves):
        return Coverage("not_applicable", "no trained model was saved in the rehearsal")
    return Coverage("passed", details=list(describe(case)))


PROBE = Probe(
    "checkpoint",
    [module.RULE for module in _RULES],
    _coverage,
    example_of(__name__),
    needs=("models", "steps", "saves"),
    wants_restart=may_resume_badly,
)
