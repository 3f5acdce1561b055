"""
An MPS watermark is out of range.

## What is detected
The high watermark ratio lies outside 0 to 2, or the low one is above it. The low one defaults to 1.4, so setting only
a high one below that is enough.

## Why it hurts
The first tensor on the GPU raises "invalid low watermark ratio".

## Example
```python
os.environ["PYTORCH_MPS_HIGH_WATERMARK_RATIO"] = "0.7"  # bad alone
os.environ["PYTORCH_MPS_LOW_WATERMARK_RATIO"] = "0.6"  # good with this
```

## Fix safety
Safe: it changes only when the allocator collects garbage or refuses.
"""

from collections.abc import Iterator

from diagnose.memory.device.limits import DEFAULT_RATIOS, HIGH, LOW, MAX_RATIO, in_force, invalid_watermark, ratio
from diagnose.memory.device.trace import Trace
from diagnose.probe import Candidate, Case, Effect, Problem, Rule

from .setting_code import environment_note, setting_code


def _candidate(case: Case, trace: Trace, name: str) -> Candidate:
    high, low = (setting_code(case.program, in_force(trace, each)) for each in (HIGH, LOW))
    if name == HIGH:
        return Candidate(
            f"Use the highest valid ratio, {MAX_RATIO:g}.", high.with_value(MAX_RATIO) if high else [], safe=True
        )
    value = round((ratio(trace, HIGH) or MAX_RATIO) * DEFAULT_RATIOS[LOW] / DEFAULT_RATIOS[HIGH], 2)
    edits = low.with_value(value) if low else high.followed_by(LOW, value) if high else []
    return Candidate(f"Set the low watermark to {value:g}.", edits, safe=True)


def check(case: Case) -> Iterator[Problem]:
    trace = case.trace
    name = invalid_watermark(trace) if trace and trace.target.kind == "mps" and trace.first_use else None
    setting = in_force(trace, name) or in_force(trace, HIGH) if trace and name else None
    if trace is None or name is None or setting is None:
        return
    high, low = ratio(trace, HIGH), ratio(trace, LOW)
    default = "" if in_force(trace, LOW) else " by default"
    message = (
        f"The low watermark ratio is {low:g}{default}, and must lie between 0 and the high one, {high or MAX_RATIO:g}."
    )
    if name == HIGH:
        message = f"The high watermark ratio is {high:g}, and must lie between 0 and {MAX_RATIO:g}."
    yield Problem(
        f"{message} MPS raises at its first tensor.{environment_note(setting)}",
        setting.site,
        advice=f"Set {LOW} below {HIGH}, and that to at most {MAX_RATIO:g}.",
        candidates=[_candidate(case, trace, name)],
    )


def _effect(case: Case) -> Effect:
    if case.trace is None:
        return Effect(False, {})
    figures = {"high_ratio": ratio(case.trace, HIGH), "low_ratio": ratio(case.trace, LOW)}
    return Effect(case.trace.first_use is not None and invalid_watermark(case.trace) is None, figures)


RULE = Rule("device-watermark-invalid", __doc__, check, _effect, hides=("device-",))
