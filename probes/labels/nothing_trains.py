"""
Every tensor of the model is frozen.

## What is detected
A training run in which nothing requires a gradient. `PeftModel.from_pretrained` loads an adapter that way unless
it is told otherwise.

## Why it hurts
Mostly the first step fails. With activation checkpointing it does not: the job logs a plausible loss, changes
nothing and saves the result.

## Example
```python
PeftModel.from_pretrained(base, "adapter")  # bad
PeftModel.from_pretrained(base, "adapter", is_trainable=True)  # good
```

## Fix safety
Unsafe, since it chooses which tensors learn.
"""

from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.jobs.program import last_name
from diagnose.probe import Candidate, Case, Problem, Rule

from ..shared import crash_text
from ..source_code import settings_named
from .effects import gradients_flow
from .label_code import freezing_site


def _candidates(case: Case) -> Iterator[Candidate]:
    program, editor = case.program, Editor(case.program)
    for call in program.calls("from_pretrained", "load_adapter"):
        if "PeftModel" in program.text(call.func) or last_name(call) == "load_adapter":
            yield Candidate("Load the adapter for training.", editor.set_keyword(call, "is_trainable", True))
    for call, _ in settings_named(program, "inference_mode"):
        yield Candidate("Make the adapter trainable.", editor.set_keyword(call, "inference_mode", False))


def check(case: Case) -> Iterator[Problem]:
    crash = case.evidence.crash
    empty_optimizer = crash is not None and "empty parameter list" in crash.message
    frozen = [run for run in case.evidence.training_runs if run.weights and not any(w.trainable for w in run.weights)]
    frozen = [run for run in frozen if not run.steps_with_gradients and run.optimizer]  # It may tune an input instead.
    if not frozen and not empty_optimizer:
        return
    model = frozen[0].model if frozen else None
    site = model.adapter.site if model and model.adapter else freezing_site(case.program)
    cause = " A loaded adapter is frozen by default." if model and model.adapter_loaded else ""
    yield Problem(
        f"No tensor is trainable, so nothing can be learnt.{cause}",
        site or (frozen[0].site if frozen else crash.site if crash else None),
        advice="Leave `requires_grad` on for what should learn. Load an adapter with `is_trainable=True`.",
        evidence={"frozen_tensors": len(frozen[0].weights)} if frozen else {},
        candidates=list(_candidates(case)),
        explains_crash=empty_optimizer or "does not require grad" in crash_text(case, frozen[0]),
    )


RULE = Rule("labels-nothing-trains", __doc__, check, gradients_flow, needs_full_shape=True, hides=("labels-head",))
