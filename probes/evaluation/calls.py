"""The evaluations and `compute_metrics` calls in the evidence, and what a fix of them has to show."""

import re
from collections.abc import Iterator

from diagnose.fixes.trainer_code import TrainerCode
from diagnose.probe import Case, Effect
from diagnose.records.evidence import Evaluation, MetricsCall, Run, TrainerSetup

from ..shared import trainer_runs

_TIMING = re.compile(r"(runtime|per_second|preparation_time|^epoch|num_input_tokens_seen|_mem_\w+)$")


def results(evaluation: Evaluation) -> list[str]:
    """What an evaluation reported, apart from its timings."""
    return [key for key in evaluation.keys or [] if not _TIMING.search(key)]


def evaluations(case: Case) -> Iterator[tuple[Run, TrainerSetup, TrainerCode, Evaluation]]:
    for run, setup, code in trainer_runs(case):
        yield from ((run, setup, code, evaluation) for evaluation in run.evaluations)


def failed_metrics(case: Case) -> tuple[Run, TrainerCode, MetricsCall] | None:
    """The call of `compute_metrics` that ended the job."""
    crash = case.evidence.crash
    for run, _, code, evaluation in evaluations(case):
        if crash and evaluation.keys is None and evaluation.metrics and evaluation.metrics.returned != "dict":
            return run, code, evaluation.metrics
    return None


def lost_rows(call: MetricsCall) -> bool:
    """More predictions than labels are several candidates for each, which some jobs generate on purpose."""
    return call.prediction_rows < call.label_rows


def needs_generation(run: Run, call: MetricsCall) -> bool:
    return bool(run.model and run.model.encoder_decoder and not call.generated and call.got_logits and not call.repair)


def reported(case: Case) -> list[str]:
    return list(dict.fromkeys(key for *_, evaluation in evaluations(case) for key in results(evaluation)))


def metrics_are_reported(case: Case) -> Effect:
    calls = [evaluation.metrics for *_, evaluation in evaluations(case) if evaluation.metrics]
    return Effect(bool(calls) and all(call.returned == "dict" for call in calls), {"reports": reported(case)})


def stops_on_absent_result(case: Case) -> bool:
    """Whether the job ends by reading a result that its evaluation did not report."""
    crash = case.evidence.crash
    return crash is not None and crash.error_type == "KeyError" and "eval_" in crash.message
