"""
The job's RAM grows with its data, to more than there is.

## What is detected
The job's own pipeline runs on growing samples of its data, and the memory of each statement is extrapolated to the
full size. That catches lists of all rows, whole-file reads, one giant tokenizer call, in-memory tables, oversized
buffers and unbounded caches alike. Memory-mapped files do not count. It is a warning if the limit lies within the
range of the estimate.

## Why it hurts
The kernel kills the process without a traceback, often after a long time spent loading.

## Example
```python
rows = [tokenizer(line) for line in open("corpus.txt")]  # bad
rows = load_dataset("text", data_files="corpus.txt", split="train").map(encode, batched=True)  # good
```

## Fix safety
Safe if the patched pipeline gives the same examples on the sample, and otherwise unsafe. A smaller shuffle buffer is
always unsafe. A table on disk needs room there.
"""

from collections.abc import Iterator
from typing import Any

from diagnose.memory.host.forecast import DATA, Forecast
from diagnose.probe import Case, Problem, Rule
from diagnose.records.sizes import format_size

from ..wording import listed
from . import culprits, laziness
from .outlook import HIDES, against_limit, effect_on, everything_fits, forecast_of, severity

ADVICE = (
    "Keep the data on disk and work on it in batches: `datasets.load_dataset`, then `map(..., batched=True)` or "
    "`with_transform`. Or stream it with `streaming=True`."
)


def is_caused_by_workers(forecast: Forecast) -> bool:
    return (
        forecast.peak(without=[*forecast.besides_data, "workers"])
        <= forecast.study.ram
        < forecast.peak(without=forecast.besides_data)
    )


def _message(forecast: Forecast, size: int) -> str:
    names = listed([source.name for source in forecast.runs[0].sources if source.share < 1])
    parts = culprits.growing_parts(forecast)
    verb = "keeps" if not parts or culprits.is_kept(forecast, parts[0]) else "takes"
    if not parts or parts[0].trend.growth <= 0 or not forecast.data_bytes:
        stopped = any(run.evidence.stop and run.evidence.stop.kind == "memory" for run in forecast.runs)
        least = "at least " * stopped
        return f"This line {verb} {least}{format_size(size)}. The job needs {least}{against_limit(forecast, DATA)}."
    if bound := next((each for each in forecast.study.bounds if parts[0].key in each.parts and each.share < 1), None):
        return (
            f"This line {verb} {format_size(size)} by the time it has the {bound.value:,} that it is limited to. "
            f"The job needs {against_limit(forecast, DATA)}."
        )
    ratio = size / forecast.data_bytes
    return (
        f"This line {verb} {ratio:.{0 if ratio >= 10 else 1}f} bytes for each byte of {names}. With all "
        f"{format_size(forecast.data_bytes)}, the job needs about {against_limit(forecast, DATA)}."
    )


def check(case: Case) -> Iterator[Problem]:
    forecast = forecast_of(case)
    if forecast is None or DATA not in forecast.causes or is_caused_by_workers(forecast):
        return
    found = culprits.at_peak(forecast)
    imports = forecast.baseline * forecast.processes
    if not found or imports > forecast.study.ram:
        message = f"The job's imports alone take {format_size(imports)}, which is more than the RAM."
        yield Problem(message, None, advice="Check the size given to --ram.")
        return
    named = (remedy.site for remedy in laziness.remedies(case.program, [found[0].stack]))
    site = next(filter(None, named), found[0].stack[-1])
    evidence: dict[str, Any] = {}
    if rest := [each for each in found[1:] if each.stack[-1] != site]:
        evidence["also"] = [
            f"{case.program.job.describe(each.stack[-1])} ({format_size(each.size)})" for each in rest[:3]
        ]
    if workers := sum(
        part.trend.growth for part in forecast.at_peak(without=forecast.besides_data) if part.kind == "workers"
    ):
        evidence["copies_in_workers_bytes"] = int(workers)
    if not any(run.allocations for run in forecast.study.attributions) and forecast.is_extrapolated:
        evidence["line_found_by"] = (
            "the statement that was running, since memray is not installed or could not follow it"
        )
    yield Problem(
        _message(forecast, sum(each.size for each in found if each not in rest)),
        site,
        advice=ADVICE,
        severity=severity(forecast),
        evidence=evidence,
        candidates=list(laziness.candidates(case.program, forecast)),
        effect=effect_on(case, (DATA,)),
    )


RULE = Rule("host-data-in-memory", __doc__, check, everything_fits, hides=HIDES, ranked=True)
