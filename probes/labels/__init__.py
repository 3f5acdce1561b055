"""Labels that are missing, of the wrong kind or on the wrong tokens, and tensors that never learn."""

from diagnose.probe import Case, Coverage, Probe
from diagnose.records.evidence import Run

from ..shared import NO_TRAINING, example_of, why_skipped, why_unfinished
from ..wording import listed
from . import (
    all_ignored,
    answer_positions,
    column_absent,
    column_dropped,
    eos_not_learnt,
    head_frozen,
    head_size,
    loss_on_probabilities,
    mask_overwritten,
    missing,
    no_gradient,
    no_head,
    not_optimized,
    nothing_trains,
    out_of_range,
    padding_supervised,
    reward_fails,
    shift,
    single_class,
    single_output,
    steps_skip_data,
    unusable_values,
    wrong_type,
)
from .pictures import pictures

_RULES = (
    *(missing, column_dropped, unusable_values, wrong_type, out_of_range, single_output, single_class, head_size),
    *(loss_on_probabilities, all_ignored, shift, mask_overwritten, padding_supervised, eos_not_learnt),
    *(nothing_trains, head_frozen, no_gradient, not_optimized, column_absent, steps_skip_data),
    *(no_head, answer_positions, reward_fails),
)


def _what_was_seen(run: Run, answers: int) -> str:
    learning = sum(weight.has_gradient for weight in run.weights)
    gradients = f"{learning} of {sum(weight.trainable for weight in run.weights)} trainable tensors get a gradient"
    if idle := [weight.name for weight in run.weights if weight.trainable and not weight.has_gradient]:
        gradients += f" (not {listed(idle)})"
    if run.optimizer and (left_out := sum(weight.has_gradient and not weight.in_optimizer for weight in run.weights)):
        gradients += f", and {left_out} of those are in no optimizer"
    targets = run.targets
    if run.fitting:
        shift = any(loss.offset_matches for loss in run.losses)
        return f"{gradients}; the labels' columns{' and shift' * shift} were checked, and not their values"
    if answers:
        return f"{gradients}; the answer positions of {answers:,} rows checked"
    if targets is None:
        return f"{gradients}; the targets of this kind of loss were not checked"
    if targets.total_rows is None:
        return f"{gradients}; {targets.rows:,} rows checked"
    every_class = ", covering every class" if targets.whole_column and not targets.per_token else ""
    partly = targets.rows < targets.total_rows
    return f"{gradients}; {targets.rows:,} of {targets.total_rows:,} rows checked{every_class if partly else ''}"


def _coverage(case: Case) -> Coverage:
    evidence = case.evidence
    answers = {data.run: data.answers.rows for data in evidence.data.training if data.answers}
    seen = (
        _what_was_seen(run, answers.get(place, 0)) for place, run in enumerate(evidence.runs) if run.backward_passes
    )
    details = list(dict.fromkeys(seen))
    if reason := why_unfinished(case):
        return Coverage("inconclusive", reason, details)
    supervised = (run for run in evidence.runs if run.targets is None or run.targets.supervised)
    if any(run.any_nonzero_gradient is False for run in supervised):
        return Coverage("inconclusive", "every gradient was zero, which random weights may have caused", details)
    if details:
        return Coverage("passed", details=details)
    if skipped := why_skipped(case):
        return Coverage("inconclusive", skipped)
    if evidence.runs and not evidence.training_runs:
        return Coverage("not_applicable", "the job only evaluates")
    return Coverage("inconclusive", NO_TRAINING)


PROBE = Probe(
    "labels",
    [module.RULE for module in _RULES],
    _coverage,
    example_of(__name__),
    pictures=pictures,
    reads_keras=True,
    needs=("models", "data", "steps"),
)
