"""
The loss scaler of float16 training gets gradients in half precision.

## What is detected
`fp16=True` or a `GradScaler`, with weights that train in float16 or bfloat16, in a trace at the job's real types. The
scaler refuses float16 gradients, and has no CUDA kernel for bfloat16 ones up to torch 2.14. transformers 5 loads a
checkpoint in its own type, and PEFT leaves a trained head in the model's.

## Why it hurts
The job stops at its first optimizer step, with "Attempting to unscale FP16 gradients" or "not implemented for
'BFloat16'".

## Example
```python
model = AutoModelForCausalLM.from_pretrained(name, dtype="float16")  # bad with fp16=True
model = AutoModelForCausalLM.from_pretrained(name, dtype="float32")  # good
```

## Fix safety
Safe: keeping what trains in float32, as mixed precision expects. Training in bfloat16 instead is unsafe.
"""

from collections.abc import Iterator

from diagnose.fixes.editor import together
from diagnose.probe import Candidate, Case, Problem, Rule

from ..device_memory.job_code import JobCode
from .objections import accepted, objections, on_target
from .typed_code import training_code


def _candidates(case: Case, code: JobCode) -> Iterator[Candidate]:
    whole = Candidate("Load the weights in float32.", code.set_dtype("float32"), safe=True)
    trained = Candidate("Keep the weights that train in float32.", code.train_in_float32(), safe=True)
    yield from (trained, whole) if code.model and code.model.adapted else (whole, trained)
    if code.trainer and (case.target is None or case.target.capability >= (8, 0)):
        is_float16 = code.model is not None and code.model.dtype == "float16"
        edits = together(code.trainer.set(fp16=False, bf16=True), *([code.set_dtype("bfloat16")] * is_float16))
        yield Candidate("Train in bfloat16, which needs no scaler.", edits)


def check(case: Case) -> Iterator[Problem]:
    for objection in objections(case, "scaler")[:1]:
        code = training_code(case)
        loaded = code.model.built.site if code and code.model else None
        line = (
            f", which is loaded at {case.program.job.describe(loaded)}"
            if loaded and not case.program.job.recipe
            else ""
        )
        yield Problem(
            f"The loss scaler gets {objection.setting} gradients of the model{line}, and stops"
            f"{on_target(case) or ' on a GPU'}: {objection.message}",
            code.trainer.setting_site("fp16") if code and code.trainer else objection.site,
            advice="Keep the weights that train in float32, or train in bfloat16 without a scaler.",
            candidates=list(_candidates(case, code)) if code else [],
        )


RULE = Rule("setup-scaled-half-gradients", __doc__, check, accepted("scaler"))
