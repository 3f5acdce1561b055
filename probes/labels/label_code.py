"""Finds the places in the source where labels are made or used."""

import ast
import re
from collections.abc import Iterator

from diagnose.jobs.program import Program, last_name, string_value
from diagnose.probe import Case
from diagnose.records.evidence import Column, Loss, Run, Site, Targets

from ..source_code import settings_named

TARGET_WORDS = re.compile(r"(?i)label|target|class|tag|categor|sentiment|rating|score|intent|^y$")
_LABEL_KEYS = ("labels", "label", "label_ids")


def counted_runs(case: Case) -> Iterator[tuple[Run, Loss, Targets]]:
    for run in case.evidence.runs:
        if run.losses and run.targets:
            yield run, run.losses[0], run.targets


def label_column(run: Run) -> Column | None:
    return next((each for each in run.trainer.columns if each.name in _LABEL_KEYS), None) if run.trainer else None


def label_expressions(program: Program, key: str | None = None) -> list[ast.expr]:
    """What is stored under a label's key, by `row["labels"] = ...`, `{"labels": ...}` or `dict(labels=...)`."""
    keys = (*_LABEL_KEYS, key) if key else _LABEL_KEYS
    found = [
        node.value
        for node in program.nodes(ast.Assign)
        if isinstance(target := node.targets[0], ast.Subscript) and string_value(target.slice) in keys
    ]
    for mapping in program.nodes(ast.Dict):
        found += [value for name, value in zip(mapping.keys, mapping.values, strict=True) if string_value(name) in keys]
    found += [each.value for call in program.calls("dict", "update") for each in call.keywords if each.arg in keys]
    return sorted(found, key=lambda node: node.lineno)


def labels_site(program: Program, run: Run) -> Site | None:
    made = label_expressions(program, run.targets.batch_key if run.targets else None)
    if made:
        return program.site(made[0])
    return run.losses[0].site if run.losses and not run.losses[0].inside_library else run.forward_site or run.site


def sibling(program: Program, labels: ast.expr, key: str) -> str | None:
    """How to spell another field of the row or batch that these labels are stored in."""
    parent = program.parent(labels)
    if isinstance(parent, ast.Assign) and isinstance(target := parent.targets[0], ast.Subscript):
        return (
            f"{program.text(target.value)}[{program.text(target.slice).replace(string_value(target.slice) or '', key)}]"
        )
    if isinstance(parent, ast.Dict) and (entry := program.entries(parent).get(key)):
        return program.text(entry.value)
    return None


def model_call(program: Program, run: Run) -> ast.Call | None:
    """The call of the model in the job's own loop or `compute_loss`."""
    calls = program.calls_at(run.forward_site)
    with_labels = (call for call in calls if "labels" in program.keywords(call))
    return next(with_labels, None) or next((call for call in calls if "model" in last_name(call).lower()), None)


def loss_call(program: Program, loss: Loss) -> ast.Call | None:
    """The user's own call of a loss, with the outputs and the targets as its first two arguments."""
    calls = [] if loss.inside_library else [call for call in program.calls_at(loss.site) if len(call.args) >= 2]
    return next((call for call in calls if last_name(call) not in ("view", "reshape", "flatten")), None)


def classifier_call(program: Program) -> ast.Call | None:
    """Where the number of classes is set, or could be."""
    if given := settings_named(program, "num_labels"):
        return given[0][0]
    makers = [call for call in program.nodes(ast.Call) if "Classification" in program.text(call.func)]
    loaded = next((call for call in makers if last_name(call) == "from_pretrained" and len(call.args) == 1), None)
    if loaded and "config" not in program.keywords(loaded):
        return loaded
    configs = (program.argument(call, "config", 0) for call in makers)
    return next((made for each in configs if each and isinstance(made := program.resolve(each), ast.Call)), None)


def model_variable(program: Program) -> ast.Name | None:
    """The variable that a pretrained model is first loaded into."""
    for node in sorted(program.nodes(ast.Assign), key=lambda node: node.lineno):
        loads = (call for call in ast.walk(node.value) if isinstance(call, ast.Call))
        makers = [program.text(call.func) for call in loads if last_name(call) in ("from_pretrained", "from_config")]
        if isinstance(target := node.targets[0], ast.Name) and any("Model" in each or "For" in each for each in makers):
            return target
    return None


def freezing_site(program: Program) -> Site | None:
    assigned = [
        node
        for node in program.nodes(ast.Attribute)
        if node.attr == "requires_grad" and isinstance(node.ctx, ast.Store)
    ]
    places: list[ast.expr] = [*assigned, *program.calls("requires_grad_")]
    return program.site(min(places, key=lambda node: node.lineno)) if places else None


def length_limits(program: Program, length: int) -> list[ast.Constant]:
    """The constants that cut rows to this length."""
    bounds = [node.upper for node in program.nodes(ast.Slice) if node.upper]
    bounds += [value for _, value in settings_named(program, "max_length")]
    origins = dict.fromkeys(map(program.origin, bounds))
    return [node for node in origins if isinstance(node, ast.Constant) and node.value == length]
