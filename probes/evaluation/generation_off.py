"""
Text metrics are given logits, because generation is off.

## What is detected
A sequence-to-sequence job without `predict_with_generate` whose `compute_metrics` fails on logits, or which sets
`generation_max_length` or `generation_num_beams` to no effect.

## Why it hurts
The first evaluation fails. Taking the argmax instead scores teacher-forced guesses, which flatters the model.

## Example
```python
Seq2SeqTrainingArguments("out", generation_max_length=64)  # bad
Seq2SeqTrainingArguments("out", generation_max_length=64, predict_with_generate=True)  # good
```

## Fix safety
Safe: it changes only evaluation.
"""

from collections.abc import Iterator

from diagnose.fixes.editor import together
from diagnose.fixes.trainer_code import TrainerCode
from diagnose.jobs.source import Edit
from diagnose.probe import Candidate, Case, Effect, Problem, Rule
from diagnose.records.evidence import TrainerSetup

from ..shared import subject_of
from .calls import evaluations, metrics_are_reported, needs_generation


def _switch_on(setup: TrainerSetup, code: TrainerCode) -> list[Edit]:
    parts = [] if setup.arguments.get("predict_with_generate") else [code.set(predict_with_generate=True)]
    classes = [] if setup.can_generate else [(code.call, "Trainer")]
    classes += [] if "predict_with_generate" in setup.arguments else [(code.arguments_call, "TrainingArguments")]
    for call, name in classes:
        if call is None or code.program.callee(call) != name:
            return []
        spelling, imports = code.editor.imported("transformers", f"Seq2Seq{name}", call)
        parts.append(imports + code.editor.replace(call.func, spelling))
    return together(*parts)


def check(case: Case) -> Iterator[Problem]:
    for run, setup, code, evaluation in evaluations(case):
        call = evaluation.metrics
        if call is None or not needs_generation(run, call):
            continue
        crashed = call.returned is None and case.evidence.crash is not None
        settings = ("generation_max_length", "generation_num_beams", "predict_with_generate")
        if crashed or any(setup.arguments.get(name) for name in settings):
            yield Problem(
                "Evaluation does not generate, so `compute_metrics` gets logits instead of token ids.",
                code.setting_site("predict_with_generate", *settings),
                advice="Use Seq2SeqTrainer with `predict_with_generate=True`.",
                severity="error" if crashed else "warning",
                subject=subject_of(case, run),
                candidates=[Candidate("Generate during evaluation.", _switch_on(setup, code), safe=True)],
                explains_crash=crashed,
            )


def _effect(case: Case) -> Effect:
    generated = any(evaluation.generation for *_, evaluation in evaluations(case))
    metrics = metrics_are_reported(case)
    return Effect(
        generated and (metrics.seen or _only_needs_cleaning(case)), {"generates": generated, **metrics.figures}
    )


def _only_needs_cleaning(case: Case) -> bool:
    return any(evaluation.metrics and evaluation.metrics.repair for *_, evaluation in evaluations(case))


RULE = Rule("eval-generation-off", __doc__, check, _effect, hides=("eval-generation", "eval-decodes"))
