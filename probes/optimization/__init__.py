"""Steps that do not do what was meant: gradients, clipping, schedules, modes and several GPUs."""

from diagnose.probe import Case, Coverage, Probe
from diagnose.records.optimization import Optimizer

from ..shared import example_of, trains, why_unfinished
from ..wording import counted
from . import (
    clip_misplaced,
    eval_mode,
    gradients_dropped,
    gradients_kept,
    loss_input,
    loss_not_finite,
    never_steps,
    rate_wasted,
    same_order,
    scaler_misused,
    schedule_length,
    tensors_left_out,
    unsharded,
    unused_parameters,
)
from .pictures import pictures
from .rates import known_rates

_RULES = (
    *(gradients_kept, gradients_dropped, clip_misplaced, scaler_misused, never_steps, tensors_left_out),
    *(schedule_length, rate_wasted, eval_mode, loss_input, loss_not_finite, unsharded, same_order, unused_parameters),
)


def _what_was_seen(case: Case, optimizer: Optimizer) -> str:
    seen = f"{counted(optimizer.steps, 'step')} of {optimizer.built.class_name} rehearsed"
    if rates := known_rates(case, optimizer):
        extent = "at most " if rates.is_limit else "about " * rates.is_estimated
        return f"{seen}; the learning rate worked out for {extent}{rates.total_steps:,}"
    reason = optimizer.no_rates or "the job sets it itself"
    return f"{seen}; the learning rate of the full run was not checked, since {reason}"


def _coverage(case: Case) -> Coverage:
    stepped = [each for each in case.evidence.optimization.optimizers if each.steps]
    details = list(dict.fromkeys(_what_was_seen(case, each) for each in stepped))
    if reason := why_unfinished(case):
        return Coverage("inconclusive", reason, details)
    if not trains(case):
        return Coverage("not_applicable", "nothing was trained")
    return Coverage("passed", details=details or ["the backward passes were checked; no optimizer step was seen"])


PROBE = Probe(
    "optimization",
    [module.RULE for module in _RULES],
    _coverage,
    example_of(__name__),
    pictures=pictures,
    needs=("models", "data", "steps", "devices"),
)
