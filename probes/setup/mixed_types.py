"""
A tensor in half precision meets code that needs another type.

## What is detected
In a trace at the job's real types and with the target's autocast: a matrix product or convolution of two types, a
bfloat16 tensor that is turned into a NumPy array, and float32 in flash attention. transformers 5 loads a checkpoint in
its own type, while a layer of your own is float32.

## Why it hurts
The job stops in its first step, or at its first evaluation.

## Example
```python
body = AutoModel.from_pretrained(name)  # bad, if that is bfloat16 and feeds `nn.Linear(768, 2)`
body = AutoModel.from_pretrained(name, dtype="float32")  # good
```

## Fix safety
Safe where it raises a tensor or the weights to float32. Mixed precision for flash attention is unsafe.
"""

import re
from collections.abc import Iterator

from diagnose.fixes.editor import Editor, together
from diagnose.jobs.program import last_name
from diagnose.probe import Candidate, Case, Problem, Rule
from diagnose.records.evidence import Objection

from ..source_code import receiver
from .objections import accepted, by_setting, objections
from .typed_code import training_code

_OF_TYPES = re.compile("dtype|BFloat16")
_ADVICE = {
    "product": "Give the model and your own layers one type, or run them under autocast.",
    "numpy": "Call `.float()` before `.numpy()`.",
    "flash": "Load the model in bfloat16, or train in mixed precision.",
}


def _candidates(case: Case, found: list[Objection]) -> Iterator[Candidate]:
    code, kind = training_code(case), found[0].setting
    if kind == "numpy":
        calls = [call for each in found for call in case.program.calls_at(each.site) if last_name(call) == "numpy"]
        tensors = filter(None, map(receiver, dict.fromkeys(calls)))
        edits = together(*(Editor(case.program).append(each, ".float()") for each in tensors))
        yield Candidate("Convert the tensor to float32 first.", edits, safe=True)
    if code and kind == "flash":
        yield Candidate("Train in mixed precision.", code.trainer.set(bf16=True) if code.trainer else [])
        yield Candidate("Load the weights in bfloat16.", code.set_dtype("bfloat16"))
    elif code:
        yield Candidate("Load the weights in float32.", code.set_dtype("float32"), safe=True)


def check(case: Case) -> Iterator[Problem]:
    crash = case.evidence.crash  # A full-shape rehearsal keeps bfloat16, and may meet the same error.
    for kind, found in by_setting(objections(case, "dtype")).items():
        yield Problem(
            f"At its real precision the job stops with {found[0].message}.",
            found[0].site,
            advice=_ADVICE[kind],
            subject=kind,
            candidates=list(_candidates(case, found)),
            explains_crash=crash is not None
            and crash.site == found[0].site
            and _OF_TYPES.search(crash.message) is not None,
        )


RULE = Rule("setup-mixed-types", __doc__, check, accepted("dtype"))
