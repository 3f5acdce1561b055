"""
The job's metrics are never computed.

## What is detected
A Trainer that evaluates without metrics while the job defines a metrics function and uses it nowhere, or one whose
`compute_metrics` is never called, as with `prediction_loss_only=True`.

## Why it hurts
Evaluation logs only the loss, and nothing warns.

## Example
```python
Trainer(model, args, eval_dataset=dev)  # bad: compute_metrics is defined above
Trainer(model, args, eval_dataset=dev, compute_metrics=compute_metrics)  # good
```

## Fix safety
Safe: metrics do not change what is learnt.
"""

import ast
from collections.abc import Iterator

from diagnose.fixes.trainer_code import TrainerCode
from diagnose.jobs.program import Program, last_name
from diagnose.jobs.source import Edit
from diagnose.probe import Candidate, Case, Effect, Problem, Rule

from ..shared import subject_of
from .calls import evaluations, reported, results, stops_on_absent_result


def _scores_predictions(function: ast.FunctionDef) -> bool:
    if len(function.args.args) - len(function.args.defaults) != 1 or function.decorator_list:
        return False
    nodes, parameter = list(ast.walk(function)), function.args.args[0].arg
    reads = any(isinstance(each, ast.Attribute) and each.attr in ("predictions", "label_ids") for each in nodes)
    unpacks = any(
        isinstance(each, ast.Assign) and isinstance(each.targets[0], ast.Tuple) and last_name(each.value) == parameter
        for each in nodes
    )
    returns_scores = any(isinstance(each, ast.Return) and isinstance(each.value, ast.Dict) for each in nodes)
    is_named_so = "pred" in parameter or "metric" in function.name
    picks_classes = returns_scores and "argmax" in ast.dump(function)
    return reads or function.name == "compute_metrics" or (unpacks and (is_named_so or picks_classes))


def _forgotten(program: Program) -> ast.FunctionDef | None:
    """An unused metrics function that the script defines or imports. A shared module may serve other jobs."""
    used = {last_name(node) for node in program.nodes(ast.expr) if isinstance(getattr(node, "ctx", None), ast.Load)}
    imported = {alias.name for alias in program.nodes(ast.alias)}
    for function in program.nodes(ast.FunctionDef):
        at_hand = program.source(function) is program.job.entry or function.name in imported
        is_method = isinstance(program.parent(function), ast.ClassDef)
        if at_hand and not is_method and function.name not in used and _scores_predictions(function):
            return function
    return None


def _pass_metrics(code: TrainerCode, name: str) -> list[Edit]:
    if given := code.given("compute_metrics"):
        return code.editor.replace(given, name)
    return code.editor.add_keyword(code.call, "compute_metrics", name) if code.call else []


def check(case: Case) -> Iterator[Problem]:
    if any(evaluation.metrics for *_, evaluation in evaluations(case)):
        return
    for run, setup, code, evaluation in evaluations(case):
        if evaluation.kind == "predict" or not results(evaluation):
            continue
        if setup.has_metrics and setup.arguments.get("prediction_loss_only"):
            message = "`prediction_loss_only` keeps `compute_metrics` from being called."
            site, advice = code.setting_site("prediction_loss_only"), "Set `prediction_loss_only=False`."
            edits = code.set(prediction_loss_only=False)
        elif setup.has_metrics and all(key.endswith("loss") for key in results(evaluation)):
            message = "`compute_metrics` is never called, because evaluation collects no predictions or no labels."
            site, edits = code.given_site("compute_metrics"), []
            advice = "Return the logits with the loss, and set `label_names`."
        elif not setup.has_metrics and (function := _forgotten(case.program)):
            message = (
                f"`{function.name}` is defined but never given to the Trainer, so evaluation reports only the loss."
            )
            site, advice = setup.built.site, f"Pass `compute_metrics={function.name}` to the Trainer."
            edits = _pass_metrics(code, function.name)
        else:
            continue
        yield Problem(
            message,
            site,
            advice=advice,
            severity="warning",
            subject=subject_of(case, run),
            evidence={"reports": results(evaluation)},
            candidates=[Candidate("Compute the metrics.", edits, safe=True)],
            explains_crash=stops_on_absent_result(case),
        )


def _effect(case: Case) -> Effect:
    return Effect(any(evaluation.metrics for *_, evaluation in evaluations(case)), {"reports": reported(case)})


RULE = Rule("eval-metrics-unused", __doc__, check, _effect, hides=("eval-",))
