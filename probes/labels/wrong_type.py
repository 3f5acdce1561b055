"""
The labels' type or shape does not suit the loss.

## What is detected
Class numbers stored as floats, multi-label targets stored as integers, and targets whose shape differs from the
model's output. A transformers classifier picks its loss from the labels' type, so the wrong type picks the wrong
loss.

## Why it hurts
Mostly the loss raises an error. With a regression loss, shapes of (n, 1) and (n,) are broadcast instead: every
output is compared with every target, and the model learns the mean.

## Example
```python
row["labels"] = [0, 1, 1]  # bad, for multi-label classification
row["labels"] = [0.0, 1.0, 1.0]  # good
```

## Fix safety
Unsafe, since the type decides which loss is used.
"""

import ast
from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.jobs.program import Program
from diagnose.probe import Candidate, Case, Problem, Rule
from diagnose.records.evidence import Loss, Run

from ..shared import code_of, crash_text, subject_of
from .effects import loss_is_computed
from .label_code import label_column, label_expressions, labels_site, loss_call, model_call


def _wanted_type(run: Run, loss: Loss, crash: str) -> str | None:
    if not loss.failed or "out of bounds" in crash or "Class values must be" in crash:
        return None
    one_for_each_row = loss.target_shape == loss.output_shape[:1] and loss.classes > 1
    if loss.target_is_float:
        whole = not run.targets or all(float(value).is_integer() for value in run.targets.values)
        return "int" if one_for_each_row and whole else None
    same_size = loss.target_shape in (loss.output_shape, [loss.output_shape[0] * loss.classes])
    return "float" if loss.kind != "classes" or (same_size and loss.inside_library) or "floating" in crash else None


def _casts(case: Case, run: Run, loss: Loss, wanted: str) -> Iterator[Candidate]:
    program, editor, code = case.program, Editor(case.program), code_of(case, run)
    summary, method = f"Make the labels {wanted}s.", ".long()" if wanted == "int" else ".float()"
    own = loss_call(program, loss)
    if given := own.args[1] if own else program.argument(model_call(program, run), "labels"):
        yield Candidate(summary, editor.append(given, method))
    for made in label_expressions(program)[:1]:
        text = program.text(made)
        forms = [f"{wanted}({text})", f"[{wanted}(value) for value in {text}]"]
        forms += [f"[[{wanted}(value) for value in row] for row in {text}]"] if wanted == "float" else []
        if "torch." in text:
            yield Candidate(summary, editor.append(made, method))
        else:
            yield from (
                Candidate(summary, editor.replace(made, form))
                for form in forms[wanted == "float" and loss.classes > 1 :]
            )
    column = label_column(run)
    if code and code.call and column:
        spelling, imports = editor.imported("datasets", "Value", code.call)
        kind = f"{spelling}({editor.quote('int64' if wanted == 'int' else 'float32', code.call)})"
        call = f".cast_column({editor.quote(column.name, code.call)}, {f'[{kind}]' if column.depth else kind})"
        yield from (Candidate(summary, imports + way) for way in code.transform_data(call)[:1] if way)


def check(case: Case) -> Iterator[Problem]:
    for run in case.evidence.training_runs:
        for loss in run.losses:
            evidence = {"loss": loss.function, "output_shape": loss.output_shape, "target_shape": loss.target_shape}
            if wanted := _wanted_type(run, loss, crash_text(case, run)):
                chosen = (
                    f", which makes the model use {loss.function}" if loss.inside_library and wanted == "int" else ""
                )
                yield Problem(
                    f"The labels are {'floats' if loss.target_is_float else 'integers'}{chosen}. "
                    + ("Class numbers must be integers." if wanted == "int" else "This task needs floats."),
                    labels_site(case.program, run),
                    advice=f"Convert the labels to {wanted} before they are batched.",
                    subject=subject_of(case, run),
                    evidence=evidence,
                    candidates=list(_casts(case, run, loss, wanted)),
                    explains_crash=True,
                )
            elif loss.kind != "classes" and _differs_by_an_axis(loss):
                ways = [Editor(case.program).append(each, ".squeeze(-1)") for each in _longer(case.program, loss)]
                outcome = "" if loss.failed else ", so every output is compared with every target"
                yield Problem(
                    f"The outputs have shape {loss.output_shape} and the targets {loss.target_shape}{outcome}.",
                    loss.site,
                    advice="Give the outputs and the targets the same shape.",
                    subject=subject_of(case, run),
                    evidence=evidence,
                    candidates=[Candidate("Drop the extra axis.", edits) for edits in ways],
                    explains_crash=loss.failed,
                )


def _longer(program: Program, loss: Loss) -> list[ast.expr]:
    """The expressions that may have the extra axis, the likeliest first."""
    is_target = len(loss.target_shape) > len(loss.output_shape)
    differences = (node for node in program.nodes(ast.BinOp) if isinstance(node.op, ast.Sub))
    if "subtraction" in loss.function and (
        node := next((n for n in differences if program.site(n) == loss.site), None)
    ):
        return [node.right, node.left] if is_target else [node.left, node.right]
    return [call.args[is_target]] if (call := loss_call(program, loss)) else []


def _differs_by_an_axis(loss: Loss) -> bool:
    shorter, longer = sorted((loss.output_shape, loss.target_shape), key=len)
    return longer == [*shorter, 1] and bool(shorter) and shorter[-1] > 1


RULE = Rule("labels-wrong-type", __doc__, check, loss_is_computed)
