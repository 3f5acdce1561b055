"""
The model does not fit on the device at any batch size.

## What is detected
The weights, gradients and optimizer state alone fill the device, in a trace of the job at full depth.

## Why it hurts
The job fails while it loads or at its first optimizer step, and a smaller batch changes nothing. Training all
weights with AdamW takes four times the memory of the weights.

## Fix safety
Unsafe: half precision, a smaller optimizer, LoRA and 4-bit weights all change what is learnt. They are tried in that
order.
"""

from collections.abc import Iterator

from diagnose.probe import Case, Problem, Rule
from diagnose.records.sizes import format_size

from .job_code import JobCode
from .loads import everything_fits, overloaded
from .search import Search
from .unquantized_experts import are_the_cause


def _in_words(count: int) -> str:
    return f"{count / 1e9:.1f} billion" if count >= 1e9 else f"{count / 1e6:.1f} million"


def check(case: Case) -> Iterator[Problem]:
    too_big = sorted(
        overloaded(case, "model"), key=lambda load: (load.section.kind != "training", load.section.kind == "loading")
    )
    if not too_big or are_the_cause(case):
        return
    load = too_big[0]
    code = JobCode(case, load.section)
    search, model, floor = Search(load, code), code.model, load.floor()
    what = "weights, gradients and optimizer state" if load.section.kind == "training" else "weights"
    whose = f"{_in_words(model.parameters)} {model.dtype} parameters" if model else "the model"
    if engine := load.peak.categories["engine"]:
        whose += f", with the {format_size(engine)} that vLLM takes,"
    yield Problem(
        f"The {what} of {whose} need {format_size(floor)} at any batch size, {load.against_limit()}.",
        model.built.site if model else load.section.site,
        advice=search.advice("Otherwise train adapters on half-precision or 4-bit weights, or take a smaller model."),
        severity=load.severity,
        evidence=load.figures() | {"least_with_safe_changes_bytes": search.least_need()},
        candidates=search.candidates(),
        effect=load.effect(),
    )


RULE = Rule("device-model-too-big", __doc__, check, everything_fits, hides=("device-",), ranked=True)
