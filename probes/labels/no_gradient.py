"""
The loss does not reach tensors that helped to produce it.

## What is detected
Tensors that are trainable, are in the optimizer and run in the training step, and yet get no gradient, because
of reentrant checkpointing after frozen layers, `detach` or `no_grad`. A pretrained encoder under `no_grad`, or a
teacher, is only a note. A module whose output the loss does not use, such as a pooler, is not reported.

## Why it hurts
Part of the model stays as it was initialised. The rest learns, so the loss still falls.

## Example
```python
checkpoint(layer, hidden, use_reentrant=True)  # bad, if `hidden` needs no gradient
checkpoint(layer, hidden, use_reentrant=False)  # good
```

## Fix safety
Unsafe, since more tensors learn.
"""

import ast
import re
from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.jobs.program import Program, last_name
from diagnose.probe import Candidate, Case, Problem, Rule
from diagnose.records.evidence import Run, Site, Weight

from ..shared import crash_text, subject_of
from ..source_code import covers
from ..wording import listed
from .effects import gradients_flow

_FIXED_COPIES = re.compile(r"(^|[._])(teacher|ema|momentum|target|ref|reference)[._]")
_CAUSES = {
    "checkpoint": "Reentrant checkpointing passes none to a block whose input needs none.",
    "detach": "This line takes their result out of the graph.",
    "no_grad": "They run with gradients switched off.",
    None: "The loss is not connected to them.",
}


def _attached(program: Program, node: ast.expr) -> str | None:
    """`loss` for `torch.tensor(loss.item(), requires_grad=True)` and the like. None if nothing here cuts the graph."""
    match node:
        case ast.Call(func=ast.Attribute(value=inner, attr="detach" | "item" | "requires_grad_" | "numpy" | "tolist")):
            pass
        case ast.Attribute(value=inner, attr="data"):
            pass
        case ast.Call(func=ast.Attribute(value=inner, attr="cpu" | "clone" | "to")):
            return _attached(program, inner)
        case ast.Call(args=[inner, *_]) if last_name(node) in ("tensor", "Variable", "FloatTensor", "Tensor", "float"):
            if isinstance(inner, ast.List) and inner.elts:
                return f"torch.stack([{', '.join(_attached(program, e) or program.text(e) for e in inner.elts)}])"
        case _:
            return None
    return _attached(program, inner) or Editor(program).operand(inner)


def _reattached(program: Program, site: Site | None) -> Iterator[Candidate]:
    """A loss that was cut from the graph is often made to require a gradient again, which hides the error."""
    editor = Editor(program)
    calls = program.nodes(ast.Call)
    wraps = [call for call in calls if "requires_grad" in program.keywords(call) or last_name(call) == "requires_grad_"]
    flags = [node for node in program.nodes(ast.Assign) if last_name(node.targets[0]) == "requires_grad"]
    for call in dict.fromkeys(
        [*program.calls_at(site), *(each for each in wraps if "loss" in program.text(each).lower())]
    ):
        if text := _attached(program, call):
            flagged = (each for each in flags if each.lineno == (program.statement(call).end_lineno or 0) + 1)
            edits = editor.replace(call, text) + [edit for each in flagged for edit in editor.remove_statement(each)]
            yield Candidate("Keep the result in the graph.", edits)


def _candidates(program: Program, cut: str | None, site: Site | None) -> Iterator[Candidate]:
    editor = Editor(program)
    if cut == "checkpoint":
        summary = "Use non-reentrant checkpointing."
        for call in program.calls("checkpoint", "checkpoint_sequential"):
            yield Candidate(summary, editor.set_keyword(call, "use_reentrant", False))
        for options in program.nodes(ast.Dict):
            if entry := program.entries(options).get("use_reentrant"):
                yield Candidate(summary, editor.replace(entry.value, "False"))
    if cut in ("detach", None):
        yield from _reattached(program, site)
    here = [
        node
        for node in program.nodes(ast.Attribute)
        if site and node.end_lineno == site.line and program.site(node).file == site.file
    ]
    for node in here if cut == "detach" else ():
        if node.attr == "data":
            yield Candidate("Keep the result in the graph.", editor.replace(node, program.text(node.value)))
    for call in program.calls("no_grad") if cut == "no_grad" else ():
        if last_name(call) == "no_grad" and covers(program, program.statement(call), site):
            yield Candidate("Run them with gradients.", editor.rename_callee(call, "enable_grad"))


def _problem(case: Case, run: Run, starved: list[Weight], crashed: bool) -> Problem:
    first = starved[0]
    deliberate = all(
        (weight.cut == "no_grad" and weight.origin in ("pretrained", "trained")) or _FIXED_COPIES.search(weight.name)
        for weight in starved
    )
    return Problem(
        f"{len(starved)} of {sum(weight.trainable for weight in run.weights)} trainable tensors get no gradient. "
        + _CAUSES[first.cut],
        first.cut_site or run.backward_site or run.site,
        advice="Keep them in the graph, or freeze them with `requires_grad_(False)` if they are not meant to learn.",
        severity="note" if deliberate and not crashed else "error",
        subject=subject_of(case, run),
        evidence={"without_gradient": listed([weight.name for weight in starved])},
        candidates=list(_candidates(case.program, first.cut, first.cut_site)),
        explains_crash=crashed,
    )


def check(case: Case) -> Iterator[Problem]:
    for run in case.evidence.training_runs:
        crashed = "does not require grad" in crash_text(case, run)
        if not run.backward_passes and not crashed:
            continue
        expected = [weight for weight in run.weights if weight.trainable and weight.used and weight.in_optimizer]
        starved = [weight for weight in expected if not weight.has_gradient]
        if cut := [weight for weight in starved if weight.cut] or (starved if starved == expected else []):
            yield _problem(case, run, cut, crashed)


RULE = Rule("labels-no-gradient", __doc__, check, gradients_flow, needs_full_shape=True)
