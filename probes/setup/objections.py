"""What the rules about the target's refusals have in common."""

from collections.abc import Callable

from diagnose.probe import Case, Effect
from diagnose.records.evidence import Evidence, Objection, Topic

_OF_TYPES = ("scaler", "dtype")


def objections(case: Case, *topics: Topic) -> list[Objection]:
    """What the real run would raise on these topics, apart from errors that the job caught and recovered from."""
    evidence = case.evidence
    found = list(evidence.objections)
    if case.typed:
        found += [each for each in case.typed.evidence.objections if each.topic in _OF_TYPES and each not in found]
    ended_it = not evidence.finished or evidence.swallowed or not evidence.runs
    stop = evidence.crash
    return [
        each
        for each in found
        if each.topic in topics and (not each.raised or (stop.site == each.site if stop else ended_it))
        if each.topic not in _OF_TYPES or not _is_cast_by_others(case)
    ]


def _is_cast_by_others(case: Case) -> bool:
    """DeepSpeed and FSDP choose the weights' types themselves, and have loss scalers of their own."""
    trace = case.typed
    if trace is None:
        return False
    is_sharded = trace.ranks is not None and trace.ranks.sharding.method != "ddp"
    return is_sharded or any("deepspeed" in each.lower() or "fsdp" in each.lower() for each in trace.unmodelled)


def by_setting(found: list[Objection]) -> dict[str, list[Objection]]:
    grouped: dict[str, list[Objection]] = {}
    for each in found:
        grouped.setdefault(each.setting, []).append(each)
    return grouped


def explains_crash(case: Case, objection: Objection) -> bool:
    return objection.raised and case.evidence.crash is not None


def on_target(case: Case) -> str:
    return f" on {case.target.name}" if case.target else ""


def accepted(*topics: Topic) -> Callable[[Case], Effect]:
    def effect(case: Case) -> Effect:
        is_refused = bool(objections(case, *topics))
        got_there = case.evidence.finished or case.evidence.progress > 0
        if set(topics) & set(_OF_TYPES) and wants_types(case.evidence):
            got_there &= has_types(case)
        return Effect(got_there, {"the_real_run": "raises" if is_refused else "goes on"})

    return effect


def wants_types(evidence: Evidence) -> bool:
    """A rehearsal runs in float32. That hides nothing where a Trainer runs a library's model, and no loss is scaled."""
    precision, runs = evidence.precision, evidence.runs
    has_own_code = any(run.trainer is None or run.trainer.batch_readers for run in runs)
    if any(each.topic in ("quantized", "scaler") for each in evidence.objections):
        return True  # For their fixes, which need the trace's models.
    if precision.has_half_weights:
        return bool(runs) and (precision.scales_loss or has_own_code)
    return bool(runs) and precision.has_flash_attention


def has_types(case: Case) -> bool:
    """A trace has no values, so it may stop after the training, in code that reads results."""
    trace = case.typed
    if trace is None:
        return False
    return trace.evidence.finished or any(each.kind == "training" and each.complete for each in trace.sections)
