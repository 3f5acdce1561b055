"""
The model is trained in eval mode.

## What is detected
A model with dropout or batch norm that learns, and is in eval mode in every training step: as `from_pretrained`
returned it, or as an evaluation before the training left it. `Trainer` switches the mode; Lightning and your own loop
do not. A call of `eval()` that is not for an evaluation is taken as deliberate.

## Why it hurts
Dropout is off and batch norm keeps its old statistics, so the model overfits sooner.

## Example
```python
model = AutoModelForSequenceClassification.from_pretrained(name)  # bad, on its own
model.train()  # good
```

## Fix safety
Unsafe, since it changes what is learnt.
"""

from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.jobs.program import Program
from diagnose.probe import Candidate, Case, Effect, Problem, Rule
from diagnose.records.optimization import EvalMode

from ..evaluation.mode_code import model_at
from ..source_code import loops_around
from .loop_code import run_of


def _candidates(program: Program, found: EvalMode) -> Iterator[Candidate]:
    editor, summary = Editor(program), "Switch to training mode."
    loads = [
        call
        for call in program.calls("from_pretrained")
        if "Model" in program.text(call.func) or "For" in program.text(call.func)
    ]
    if len(loads) == 1 and found.set_at is None and not program.calls("eval"):
        yield Candidate(summary, editor.append(loads[0], ".train()"))
    if found.stack and (model := model_at(program, found.stack[-1])):
        loop = next(iter(loops_around(program, model)), model)
        yield Candidate(summary, editor.insert_before(loop, f"{program.text(model)}.train()"))


def check(case: Case) -> Iterator[Problem]:
    for found in case.evidence.optimization.eval_modes:
        run = run_of(case, found.run)
        if run and run.left_in_eval_mode and case.evidence.inferences:
            continue  # That is `eval-mode-left-on`.
        cause = "an earlier evaluation left it so" if found.set_at else "it was loaded so"
        yield Problem(
            f"{found.class_name} trains in eval mode, since {cause}. Its dropout and batch norm are off.",
            found.stack[-1] if found.stack else None,
            advice="Call `model.train()` before the training steps, or `model.eval()` if this is meant.",
            severity="warning",
            subject=found.class_name,
            evidence={"layers_switched_off": found.layers},
            candidates=list(_candidates(case.program, found)),
        )


def _effect(case: Case) -> Effect:
    layers = sum(each.layers for each in case.evidence.optimization.eval_modes)
    return Effect(
        any(run.optimizer_steps for run in case.evidence.runs) and not layers, {"layers_switched_off": layers}
    )


RULE = Rule("optimization-eval-mode", __doc__, check, _effect, hides=("eval-train-mode",))
