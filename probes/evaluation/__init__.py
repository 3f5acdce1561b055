"""Evaluation that does not run, reports nothing, crashes, or picks the wrong checkpoint."""

from diagnose.probe import Case, Coverage, Probe

from ..shared import NO_TRAINING, example_of, why_skipped, why_unfinished
from . import (
    best_metric_direction,
    best_metric_missing,
    conflicting_settings,
    decodes_ignore_index,
    generation_off,
    generation_too_short,
    metrics_crash,
    metrics_unused,
    mode_left_on,
    never_runs,
    no_loss,
    rows_lost,
    scores_ignored,
    too_rare,
    train_mode,
)
from .pictures import pictures
from .schedule import describe_schedules

_RULES = (
    conflicting_settings,
    *(never_runs, too_rare, no_loss, metrics_unused, rows_lost, generation_off, decodes_ignore_index, metrics_crash),
    *(scores_ignored, generation_too_short, best_metric_missing, best_metric_direction, train_mode, mode_left_on),
)


def _coverage(case: Case) -> Coverage:
    evidence = case.evidence
    details = describe_schedules(evidence.runs)
    estimated = [run.schedule for run in evidence.runs if run.schedule and run.schedule.estimated]
    of_a_sample = estimated if evidence.lengths_unknown else []
    if of_a_sample:
        details.append("those steps are a sample's, and the whole run has more")
    if evidence.inferences:
        details.append("runs the model outside training in its own code")
    if evidence.placeholder_metrics:
        details.append(f"{', '.join(evidence.placeholder_metrics)} could not be loaded, so its values were not checked")
    if reason := why_unfinished(case):
        return Coverage("inconclusive", reason, details)
    if any(
        run.schedule and run.schedule.is_made_up and (run.schedule.interval or run.schedule.delay)
        for run in evidence.runs
    ):
        return Coverage("inconclusive", evidence.made_up_data, details)
    if due := [each.interval for each in of_a_sample if each.interval and each.interval > each.total_steps]:
        reason = f"the data's length is unknown, so whether the run reaches its evaluation at step {due[0]:,} is too"
        return Coverage("inconclusive", f"{reason}. Give `eval_steps` as a share of the run, such as 0.1", details)
    if evidence.inferences or any(run.evaluations for run in evidence.runs):
        return Coverage("passed", details=details)
    if reason := why_skipped(case) or (None if evidence.runs or evidence.ran_a_model else NO_TRAINING):
        return Coverage("inconclusive", reason, details)
    return Coverage("not_applicable", None if details else "the job does not evaluate", details)


PROBE = Probe(
    "eval",
    [module.RULE for module in _RULES],
    _coverage,
    example_of(__name__),
    pictures=pictures,
    needs=("models", "data", "steps", "evaluations"),
)
