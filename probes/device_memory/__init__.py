"""Jobs that run out of memory on a GPU or a Mac, predicted from a trace on a CPU."""

from diagnose.memory.device.limits import invalid_watermark
from diagnose.memory.device.trace import Trace
from diagnose.probe import Case, Coverage, Probe, Tracing

from ..shared import NO_TRAINING, example_of, why_skipped, why_unfinished
from ..wording import listed
from . import (
    batch_too_large,
    evaluation_batch,
    evaluation_graph,
    fragmentation,
    gathered_predictions,
    kept_tensors,
    long_rows,
    lowered_cap,
    model_too_big,
    setting_too_late,
    shape_churn,
    unbounded_length,
    unquantized_experts,
    watermark_invalid,
)
from .loads import everything_fits, loads
from .pictures import pictures
from .summary import simulated_failure, summarise

# In the order in which they are fixed: what decides the limit comes first.
_RULES = (
    *(watermark_invalid, setting_too_late, unquantized_experts, model_too_big, batch_too_large, long_rows),
    *(evaluation_graph, evaluation_batch, gathered_predictions, kept_tensors, lowered_cap, fragmentation),
    *(unbounded_length, shape_churn),
)


def _covers_all_model_work(case: Case, trace: Trace) -> bool:
    """A trace has no values, so it may stop in code that reads results. That is harmless once all models have run."""
    twin, stop = case.evidence, trace.evidence.stop
    if stop is None or stop.kind in ("timeout", "memory", "signal") or not twin.finished:
        return False
    traced = {section.site for section in trace.sections if section.complete and section.batch_starts}
    work = [run.site if run.trainer or run.lightning else run.forward_site for run in twin.training_runs]
    work += [evaluation.site for run in twin.runs for evaluation in run.evaluations]
    work += [inference.stack[-1] for inference in twin.inferences if inference.stack]
    return bool(traced) and traced >= set(work) and all(section.complete for section in trace.sections)


def _coverage(case: Case) -> Coverage:
    trace = case.trace
    if case.outline:
        return Coverage("not_applicable", "the job runs on IPUs")
    if trace is None:
        return Coverage("not_applicable", "this machine has no GPU. Name the one that you train on, as in --device t4")
    reason = why_unfinished(case, trace.evidence)
    if reason and not _covers_all_model_work(case, trace):
        only_here = reason != why_unfinished(case) and trace.evidence.crash
        return Coverage("inconclusive", f"in the trace, which has no real values, {reason}" if only_here else reason)
    if trace.untraced and trace.host_passes:
        return Coverage("inconclusive", f"the figures leave out {listed(trace.untraced)}")
    if not loads(case) or (trace.host_passes and not any(section.batch_starts for section in trace.sections)):
        if reason := why_skipped(case) or (None if trace.host_passes or trace.evidence.ran_a_model else NO_TRAINING):
            return Coverage("inconclusive", reason)
        return Coverage("not_applicable", f"the job runs no model on {trace.target.kind}")
    if trace.target.memory is None:
        return Coverage("skipped", "there is no limit to compare with. Give one with --memory")
    fits = everything_fits(case).seen
    if trace.untraced:
        return Coverage("inconclusive", f"the figures leave out {listed(trace.untraced)}")
    if trace.unmodelled and not fits:
        return Coverage("inconclusive", f"the job fits only if this saves enough: {listed(trace.unmodelled)}")
    overflowing = [load for load in loads(case) if load.forecast.overflows(load.peak)]
    if overflowing and not any(load.cause for load in overflowing):
        return Coverage("passed", details=["fits once `auto_find_batch_size` has lowered the batch"])
    if not fits:
        return Coverage("passed", fault=f"the job does not fit on {trace.target.name}")
    starts = trace.target.kind != "mps" or not invalid_watermark(trace)
    return Coverage("passed", details=[f"fits on {trace.target.name}"] if starts else [])


PROBE = Probe(
    "device_memory",
    [module.RULE for module in _RULES],
    _coverage,
    example_of(__name__),
    tracing=Tracing(summarise, "mac-24", simulated_failure),
    pictures=pictures,
)
