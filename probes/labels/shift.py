"""
A language model is not trained to predict the next token.

## What is detected
The targets that reach the loss are compared with the input tokens. Position t must be scored against token t + 1.
Token t + 2 means that the targets were shifted twice, and token t that they were never shifted.

## Why it hurts
The loss falls either way, and the model generates nonsense. A transformers model shifts its `labels` itself, while
a loss that you call, or give to Keras's `compile`, does not.

## Example
```python
model(input_ids=ids[:, :-1], labels=ids[:, 1:])  # bad
model(input_ids=ids, labels=ids)  # good
```

## Fix safety
Unsafe, since it changes the targets.
"""

import ast
from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.jobs.program import Argument, Program, last_name
from diagnose.probe import Candidate, Case, Effect, Problem, Rule
from diagnose.records.evidence import Loss, Run

from ..shared import generates_text, subject_of
from ..source_code import receiver
from .effects import gradients_flow
from .label_code import label_expressions, labels_site, loss_call, model_call, sibling

_RESHAPES = ("view", "reshape", "flatten", "contiguous", "transpose", "permute", "float", "to", "long")


def _distance(loss: Loss) -> int | None:
    matches = loss.offset_matches
    return 1 if matches.get(1, 0) > 0.5 else next((k for k in (0, 2) if matches.get(k, 0) > 0.9), None)


def _distances(run: Run) -> dict[int | None, Loss]:
    return {_distance(loss): loss for loss in reversed(run.losses)} if generates_text(run) else {}


def _before_reshaping(node: ast.expr) -> ast.expr:
    while inner := receiver(node, *_RESHAPES):
        node = inner
    return node


def _decoder_inputs(program: Program) -> list[Argument]:
    given = [program.keywords(call) for call in program.nodes(ast.Call)]
    given += [program.entries(mapping) for mapping in program.nodes(ast.Dict)]
    found = [each["decoder_input_ids"] for each in given if "decoder_input_ids" in each]
    for target in program.nodes(ast.Subscript):
        key, value = target.slice, program.assigned_value(target)
        if isinstance(key, ast.Constant) and key.value == "decoder_input_ids" and value and value is not target:
            found.append(Argument(key.value, key, value))
    return found


def _shift_once(program: Program, loss: Loss) -> Iterator[Candidate]:
    editor = Editor(program)
    for argument in _decoder_inputs(program)[:1] if loss.inside_library else ():
        yield Candidate("Let the model make its decoder inputs from the labels.", editor.remove(argument))
    for compiling in (call for call in program.calls_at(loss.site) if last_name(call) == "compile"):
        if given := program.keywords(compiling).get("loss"):
            yield Candidate("Use the model's own loss, which shifts the labels.", editor.remove(given))
        return
    if call := loss_call(program, loss):
        logits, targets = map(_before_reshaping, call.args[:2])
        edits = editor.append(logits, "[:, :-1].contiguous()") + editor.append(targets, "[:, 1:].contiguous()")
        yield Candidate("Score each position against the next token.", edits)


def _leave_unshifted(program: Program, run: Run) -> Iterator[Candidate]:
    editor, summary = Editor(program), "Pass the labels unshifted, since the loss shifts them."
    for made in label_expressions(program)[:2]:
        rolled = program.resolve(made)
        if isinstance(rolled, ast.Call) and last_name(rolled) == "roll" and isinstance(rolled.func, ast.Attribute):
            unrolled = rolled.args[0] if program.qualified(rolled.func) else rolled.func.value
            yield Candidate(summary, editor.replace(rolled, editor.operand(unrolled) + ".clone()"))
        elif inputs := sibling(program, made, "input_ids"):
            yield Candidate(summary, editor.replace(made, inputs))
    call = model_call(program, run)
    labels, tokens = program.argument(call, "labels"), program.argument(call, "input_ids", 0)
    if labels and tokens:
        mask = program.argument(call, "attention_mask")
        masked = f".masked_fill({editor.operand(mask)} == 0, -100)" if mask else ""
        yield Candidate(summary, editor.replace(labels, editor.operand(tokens) + masked))


def check(case: Case) -> Iterator[Problem]:
    for run in case.evidence.training_runs:
        distances = _distances(run)
        wrong = next((k for k in (2, 0) if k in distances), None)
        if wrong is None or 1 in distances:  # A second head may look further ahead.
            continue
        loss = distances[wrong]
        yield Problem(
            "The targets are shifted twice, so each position learns to predict the token after next."
            if wrong
            else "The targets are never shifted, so each position learns to copy its own input token.",
            labels_site(case.program, run) if loss.inside_library else loss.site,
            advice="Shift once: the model's own loss does that itself, and a loss that you call does not.",
            subject=subject_of(case, run),
            evidence={f"targets_equal_to_token_t+{k}": f"{share:.0%}" for k, share in loss.offset_matches.items()},
            candidates=list(_leave_unshifted(case.program, run) if wrong else _shift_once(case.program, loss)),
        )


def _effect(case: Case) -> Effect:
    shares = [loss.offset_matches.get(1, 0) for run in case.evidence.training_runs for loss in run.losses[:1]]
    share = min(shares, default=0)
    return Effect(share > 0.9 and gradients_flow(case).seen, {"targets_equal_to_the_next_token": f"{share:.0%}"})


RULE = Rule("labels-shift", __doc__, check, _effect, hides=("labels-eos",))
