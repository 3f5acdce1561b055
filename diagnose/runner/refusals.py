"""Keeps what follows from a refused native call from being taken for the job's own fault."""

import re
from collections.abc import Sequence
from dataclasses import replace

from diagnose.records.evidence import Evidence, Stop

# Where the kernel refuses without asking, all that is left of it is the library's error.
_WORDS_OF_REFUSAL = re.compile(
    r"Operation not permitted|Permission denied|os error 13?\b|Errno 13?\b"
    r"|name resolution|resolve host|nodename nor|(could not|couldn't|failed to|unable to|can't|cannot) connect",
    re.I,
)
_IN_THE_MODEL = ("forward", "loss", "backward")
_WAY_OUT = "Give the job a relative path or a local copy, or leave that step out of the check"


def account_for(refusals: Sequence[str], evidence: Evidence) -> None:
    evidence.withheld += [f"{each} by native code" for each in refusals]
    stop = evidence.stop
    if stop is None:
        return
    if refusals and stop.kind in ("timeout", "unavailable"):  # A client may retry for ever, or blame a missing file.
        stop.message = f"the guard refused {refusals[-1]} by native code, and then {stop.message}"
    elif refusals and _may_follow_from_refusal(stop):
        message = f"the guard refused {refusals[-1]} by native code, and the job stopped. {_WAY_OUT}"
        evidence.stop = replace(stop, kind="refused", message=message, error_type="")
    elif stop.kind == "exception" and _WORDS_OF_REFUSAL.search(stop.message):
        message = f"the guard may have refused a call by native code ({stop.headline}). {_WAY_OUT}"
        evidence.stop = replace(stop, kind="refused", message=message, error_type="")


def _may_follow_from_refusal(stop: Stop) -> bool:
    """Native code words a failure in any way or none.

    But a misspelt name is wrong whatever happened, and a model's arithmetic needs no file and no connection.
    """
    if stop.kind == "refused":
        return "native code" in stop.message
    if stop.kind != "exception":
        return stop.kind in ("exit", "signal", "doubtful")
    if _WORDS_OF_REFUSAL.search(stop.message):
        return True
    is_misspelt = re.search(r"^module '.*' has no attribute|^cannot import name|keyword argument", stop.message)
    return not (is_misspelt or stop.error_type in ("NameError", "SyntaxError") or stop.phase in _IN_THE_MODEL)
