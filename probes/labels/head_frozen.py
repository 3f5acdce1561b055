"""
A newly initialised head is frozen.

## What is detected
A linear layer that runs in training, is not in the checkpoint, and never requires a gradient. LoRA leaves a
classifier that way unless `task_type` or `modules_to_save` names it.

## Why it hurts
The head keeps its random weights. It is not saved with an adapter either, so a reloaded model gets another random
head and predicts nonsense.

## Example
```python
LoraConfig(target_modules=["query"])  # bad, on a new classifier
LoraConfig(target_modules=["query"], modules_to_save=["classifier"])  # good
```

## Fix safety
Unsafe, since more tensors learn.
"""

import ast
from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.probe import Candidate, Case, Problem, Rule
from diagnose.records.evidence import Run

from ..shared import code_of
from ..source_code import modules_to_save
from ..wording import listed
from .effects import gradients_flow
from .label_code import freezing_site, model_variable


def _frozen_heads(run: Run) -> list[str]:
    learning = {weight.name.rpartition(".")[0] for weight in run.weights if weight.trainable}
    modules = [
        weight.name.rpartition(".")[0]
        for weight in run.weights
        if weight.origin == "new" and weight.linear and weight.used and not weight.trainable
    ]
    # An adapter on the head makes it learn, and a frozen adapter is not a head.
    heads = [name for name in dict.fromkeys(modules) if "base_layer" not in name and "lora_" not in name]
    return [name.removeprefix("base_model.model.") for name in heads if name not in learning] if learning else []


def _candidates(case: Case, run: Run, heads: list[str]) -> Iterator[Candidate]:
    program, editor = case.program, Editor(case.program)
    if run.model and run.model.adapter:
        for call in program.calls("LoraConfig", "AdaLoraConfig", "IA3Config")[:1]:
            names = list(dict.fromkeys([*modules_to_save(program, call), *(head.split(".")[0] for head in heads)]))
            yield Candidate(
                "Train the head, and save it with the adapter.", editor.set_keyword(call, "modules_to_save", names)
            )
        return
    code = code_of(case, run)
    before = code.call if code else program.construction(run.optimizer)
    model = code.given("model") if code else model_variable(program)
    if (
        before
        and isinstance(model, ast.Name)
        and all(part.isidentifier() for head in heads for part in head.split("."))
    ):
        edits = [
            edit for head in heads for edit in editor.insert_before(before, f"{model.id}.{head}.requires_grad_(True)")
        ]
        yield Candidate("Unfreeze the head.", edits)


def check(case: Case) -> Iterator[Problem]:
    runs = case.evidence.training_runs
    trained = {weight.name.rpartition(".")[0] for run in runs for weight in run.weights if weight.has_gradient}
    for run in runs:
        if heads := [head for head in _frozen_heads(run) if head not in trained]:
            adapter = run.model.adapter if run.model else None
            yield Problem(
                f"The new head ({listed(heads)}) is frozen, so it keeps its random weights.",
                (adapter.site if adapter else freezing_site(case.program)) or run.site,
                advice="Name it in `modules_to_save`." if adapter else "Leave `requires_grad` on for it.",
                severity="warning",
                evidence={"frozen_new_modules": heads},
                candidates=list(_candidates(case, run, heads)),
            )


RULE = Rule("labels-head-frozen", __doc__, check, gradients_flow, needs_full_shape=True)
