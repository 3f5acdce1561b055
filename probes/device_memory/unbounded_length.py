"""
Rows that were not seen could be too long for the device.

## What is detected
Only some of the rows could be read, as with a Hub data set, a stream or batches that the job makes itself. Their
lengths vary, and nothing truncates them to a length that fits. It is a warning if a row of four times the longest
that was seen would not fit, and otherwise a note.

## Why it hurts
One long row among millions stops the job, perhaps hours in.

## Fix safety
Unsafe: truncation changes the rows that it cuts.
"""

from collections.abc import Iterator

from diagnose.probe import Candidate, Case, Effect, Problem, Rule

from .job_code import JobCode
from .loads import MAX_LENGTH, Load, loads

_MARGIN = 4


def _is_partly_seen(load: Load) -> bool:
    data = load.section.data
    return data is not None and data.distinct_shapes > 1 and (data.rows is None or data.rows_seen < data.rows)


def check(case: Case) -> Iterator[Problem]:
    for load in loads(case):
        data, code = load.section.data, JobCode(case, load.section)
        if not data or load.cause or load.section.kind != "training" or not _is_partly_seen(load):
            continue
        seen, length = max(load.shape[1:]), load.longest_that_fits()
        relevant = [each for each in code.trace.tokenizing if each.longest * _MARGIN > seen]
        beyond = [each for each in relevant if (each.limit or MAX_LENGTH + 1) > max(length, seen)]
        is_cut_later = (
            any(each.longest > seen for each in beyond) or (code.settings.get("max_length") or MAX_LENGTH) <= length
        )
        if not beyond or is_cut_later or length >= MAX_LENGTH:
            continue
        limit = (
            "Nothing truncates the rows" if beyond[0].limit is None else f"Rows are cut at {beyond[0].limit:,} tokens"
        )
        share = f"{data.rows_seen:,} of {data.rows:,}" if data.rows else f"the first {data.rows_seen:,}"
        cut = 1 << length.bit_length() >> 1  # The largest power of two that fits.
        yield Problem(
            f"{limit}, and a batch with one of over about {length:,} tokens would not fit. Only {share} rows were "
            f"seen, and the longest of those has {seen:,}.",
            beyond[0].site,
            advice=f"Pass truncation=True and a max_length of at most {length:,}.",
            severity="warning" if length < _MARGIN * seen else "note",
            subject=load.subject,
            candidates=[Candidate(f"Truncate to {cut:,} tokens.", code.truncate(cut, beyond))],
        )


def _effect(case: Case) -> Effect:
    limits = [each.limit for each in case.trace.tokenizing] if case.trace else []
    fits = bool(loads(case)) and all(load.section.complete and not load.cause for load in loads(case))
    return Effect(fits and any(limits), {"truncates_at": max(filter(None, limits), default=None)})


RULE = Rule("device-unbounded-length", __doc__, check, _effect)
