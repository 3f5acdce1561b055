"""
The model is scored with dropout on.

## What is detected
A trained model that runs outside a training step while it is in training mode and has dropout or batch-norm layers.
Repeated passes over one input right after `train()` are taken as Monte Carlo dropout. A single generation is only
a note.

## Why it hurts
`no_grad` does not switch dropout off. The same weights score differently each time, and worse than they should.
Batch-norm layers also learn from the validation data.

## Example
```python
with torch.no_grad(): loss = model(**batch).loss  # bad, after model.train()
model.eval()  # good, before it
```

## Fix safety
Safe: training mode is restored where training goes on.
"""

import ast
from collections.abc import Iterator

from diagnose.fixes.editor import Editor, together
from diagnose.jobs.program import Program
from diagnose.probe import Candidate, Case, Effect, Problem, Rule
from diagnose.records.evidence import Inference

from .mode_code import enclosing_block, model_at


def _noisy(case: Case) -> list[Inference]:
    return [each for each in case.evidence.inferences if each.random_layers and not each.sampling and each.stack]


def _candidates(program: Program, inference: Inference) -> Iterator[Candidate]:
    editor, model = Editor(program), model_at(program, inference.stack[-1])
    if model is None:
        return
    name, block = program.text(model), enclosing_block(program, model)
    switch = editor.insert_before(block, f"{name}.eval()")
    yield Candidate("Switch to eval mode first.", switch, safe=True)
    calls = program.calls_at(inference.stack[-2]) if len(inference.stack) > 1 else []
    # After a `return` nothing runs, so the caller restores the mode.
    last = program.statement(calls[0]) if isinstance(block, ast.Return) and calls else block
    restore = editor.insert_after(last, f"{name}.train()")
    yield Candidate("Switch to eval mode first, and back afterwards.", together(switch, restore), safe=True)


def check(case: Case) -> Iterator[Problem]:
    for inference in _noisy(case):
        site = inference.stack[-1]
        calls = case.program.calls_at(site)
        yield Problem(
            "The model runs here in training mode, so dropout or batch norm is active.",
            site,
            evidence={"layers_in_training_mode": inference.random_layers},
            advice="Call `model.eval()` before this, and `model.train()` before training goes on.",
            severity="note" if inference.generation and not inference.in_loop else "warning",
            subject=case.program.text(calls[0]) if calls else "",
            candidates=list(_candidates(case.program, inference)),
        )


def _effect(case: Case) -> Effect:
    inferences = case.evidence.inferences
    return Effect(len(_noisy(case)) < len(inferences), {"places_with_dropout_on": len(_noisy(case))})


RULE = Rule("eval-train-mode", __doc__, check, _effect)
