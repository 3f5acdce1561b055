"""
The job raises an exception that no other rule explains.

## What is detected
An exception in the rehearsal. If a twin, a sample or a shortened loop had changed the job by then, it is reported
only once a second rehearsal at the model's full shape confirms it. One that the rehearsal may have caused makes the
probes inconclusive instead.

## Why it hurts
The real run stops at the same line, perhaps hours in.

## Fix safety
There is no automatic fix.
"""

import re
from collections.abc import Iterator

from diagnose.probe import Case, Effect, Problem, Rule
from diagnose.records.evidence import Evidence, Stop

_IN_A_STEP = ("forward", "loss", "backward")
_PROBE_BY_PHASE = {"setup": "setup", "evaluation": "eval", "metrics": "eval"}


def check(case: Case) -> Iterator[Problem]:
    if crash := case.evidence.crash:
        yield Problem(
            f"The job stops with {crash.headline}",
            crash.site,
            advice="Correct this line, then check again: what comes after it was not rehearsed.",
            evidence={"during": crash.phase},
            explains_crash=True,
        )


RULE = Rule("crash", __doc__, check, lambda case: Effect(case.evidence.finished, {}), needs_full_shape=True)


def probe_of(crash: Stop) -> str:
    return _PROBE_BY_PHASE.get(crash.phase, "labels")


def same_crash(first: Stop | None, second: Stop | None) -> bool:
    """Lines are left out, since a patch moves them."""
    if first is None or second is None:
        return False
    return re.sub(r"0x\w+|run-\w+", "", first.headline) == re.sub(r"0x\w+|run-\w+", "", second.headline)


def is_the_jobs_own(full: Evidence, on_twin: Stop | None) -> bool:
    """Whether the crash of a full-shape rehearsal would also happen in the real run."""
    crash = full.crash
    if crash is None or not crash.perturbed:
        return True
    has_values = full.model_shape != "weightless"
    if crash.phase in _IN_A_STEP:
        same_place = on_twin is not None and (on_twin.stack, on_twin.error_type) == (crash.stack, crash.error_type)
        return same_crash(crash, on_twin) or (not full.batches_trimmed and (has_values or same_place))
    if crash.phase == "setup" and (full.sampled or crash.after_model_ran):
        return _ignores_values(crash, full) and (has_values or same_crash(crash, on_twin))
    return same_crash(crash, on_twin) or (has_values and not full.shortened and not full.sampled)


def _ignores_values(crash: Stop, evidence: Evidence) -> bool:
    """A job may count on a good model, a full history or every row. These errors cannot come from that."""
    if crash.error_type == "KeyError":
        is_name = crash.message.startswith(("'eval_", "'test_") if evidence.shortened else "'")
        return is_name and not evidence.sampled and not evidence.placeholder_metrics
    if crash.error_type == "ValueError":
        return not crash.after_model_ran and not re.search(r"\d", crash.message)
    certain = ("AttributeError", "TypeError", "ImportError", "ModuleNotFoundError", "SyntaxError")
    return crash.error_type in certain and "NoneType" not in crash.message
