"""
Tensors that training changed are missing from what is saved.

## What is detected
The tensors in all of the job's saves are compared with those that an optimizer stepped, with batch-norm statistics, and
with new embedding rows that the data uses. It is reported when an adapter leaves out trained parts of its model, when
a save holds nothing that was trained, when it lacks the statistics, or when it has only one of a classifier's body and
head. A discriminator, a projection for a contrastive loss, or a pretraining head may be dropped.

## Why it hurts
The save loads without an error, and the missing parts are random again.

## Example
```python
LoraConfig(target_modules=["q_lin"])  # bad, if the head is unfrozen by hand
LoraConfig(target_modules=["q_lin"], modules_to_save=["classifier"])  # good
```

## Fix safety
Unsafe: PEFT trains a copy of each module in `modules_to_save`, and what is saved changes its form.
"""

import ast
import re
from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.jobs.program import Program, last_name
from diagnose.probe import Candidate, Case, Effect, Problem, Rule
from diagnose.records.checkpoints import LeftOut, Omission, Save

from ..shared import predicts_own_input
from ..source_code import call_at, modules_to_save, receiver
from ..wording import listed_as_code
from .save_code import has_unseen_save, state_dict_call, trained_saves

_PARTS_OF_A_LAYER = {"new rows": "the new rows of ", "statistics": "the running statistics of "}
_MOST_CLASSES = 1000  # A head with more, as for faces or tokens, is often there only to train the body.


def _class_counts(case: Case) -> set[int]:
    runs = [run for run in case.evidence.training_runs if not predicts_own_input(run)]
    losses = [loss for run in runs for loss in run.losses]
    counts = {loss.output_shape[-1] if len(loss.output_shape) > 1 else 1 for loss in losses}
    return {count for count in counts if count < _MOST_CLASSES}


def _needed(case: Case, omission: Omission) -> list[LeftOut]:
    save, tensors = case.evidence.checkpoints.saves[omission.save], omission.tensors
    if not omission.saved and not any(each.holds_trained for each in trained_saves(case)):
        return tensors
    if adapted := [each for each in tensors if each.in_adapted_model]:
        return adapted
    if not save.by_job:
        return []
    classes = _class_counts(case)
    if any(each.width in classes for each in tensors) and not classes & set(omission.saved_widths):
        return tensors
    has_head = bool(classes & set(omission.saved_widths) - {1})
    return [each for each in tensors if each.lies_before_saved and (has_head or each.kind == "statistics")]


def _layers(tensors: list[LeftOut]) -> list[str]:
    names = (re.sub(r"^(\w+\.)?base_model\.model\.|\.base_layer", "", each.name) for each in tensors)
    return list(dict.fromkeys(name.rpartition(".")[0] or name for name in names))


def _adapter_config(program: Program) -> ast.Call | None:
    configs = (call for call in program.nodes(ast.Call) if (program.qualified(call.func) or "").startswith("peft."))
    return next((call for call in configs if last_name(call).endswith("Config")), None)


def _unfreezing(program: Program, config: ast.Call) -> list[ast.stmt]:
    """The loops that only set `requires_grad`. Beside `modules_to_save`, they would unfreeze PEFT's originals too."""
    found: list[ast.stmt] = []
    for loop in program.nodes(ast.For):
        inner = [each for each in ast.walk(loop) if isinstance(each, ast.stmt) and not hasattr(each, "body")]
        unfreezes = all(re.search(r"requires_grad( = True|_\((True)?\))$", ast.unparse(each)) for each in inner)
        is_outermost = not any(each in found for each in program.ancestors(loop))
        if unfreezes and is_outermost and program.source(loop) is program.source(config):
            found.append(loop)
    return found


def _keep_with_adapter(program: Program, tensors: list[LeftOut], save: Save) -> Iterator[Candidate]:
    editor, config = Editor(program), _adapter_config(program)
    if all(each.kind == "new rows" for each in tensors):
        edits = editor.set_keyword(call_at(program, save.site, "save_pretrained"), "save_embedding_layers", True)
        yield Candidate("Save the embeddings with the adapter.", edits)
    if config is None:
        return
    kept, layers = modules_to_save(program, config), _layers(tensors)
    short = [name if name[-1].isdigit() else name.rpartition(".")[2] for name in layers]
    edits = editor.set_keyword(
        config, "modules_to_save", list(dict.fromkeys([*kept, *(short if len(layers) > 4 else layers)]))
    )
    removals = [edit for loop in _unfreezing(program, config) for edit in editor.remove_statement(loop)]
    summary = "Have PEFT train these modules, and save them with the adapter."
    if removals:
        yield Candidate(summary, edits + removals)
    yield Candidate(summary, edits)


def _save_whole(program: Program, save: Save) -> Iterator[Candidate]:
    editor = Editor(program)
    if (taken := state_dict_call(program, save.site)) and isinstance(part := receiver(taken), ast.Attribute):
        yield Candidate("Save the whole model.", editor.replace(part, program.text(part.value)))
    call = call_at(program, save.site, "save_pretrained")
    if call and isinstance(part := receiver(call), ast.Attribute) and call.args:
        whole, folder = program.text(part.value), program.text(call.args[0])
        yield Candidate("Save the whole model.", editor.replace(part, whole))
        name, imports = editor.imported("torch", "save", call)
        edits = editor.insert_after(call, f'{name}({whole}.state_dict(), str({folder}) + "/whole_model.pt")')
        yield Candidate("Save the whole model beside it.", edits and imports + edits)


def _faults(case: Case) -> list[tuple[Omission, list[LeftOut]]]:
    return [(each, needed) for each in case.evidence.checkpoints.omissions if (needed := _needed(case, each))]


def check(case: Case) -> Iterator[Problem]:
    if not case.evidence.finished or has_unseen_save(case):
        return
    for omission, tensors in _faults(case)[:1]:
        program, save = case.program, case.evidence.checkpoints.saves[omission.save]
        is_adapter = save.is_adapter and all(each.in_adapted_model for each in tensors)
        config = _adapter_config(program) if is_adapter else None
        kinds = {each.kind for each in tensors}
        what = _PARTS_OF_A_LAYER.get(tensors[0].kind, "") if len(kinds) == 1 else ""
        yield Problem(
            f"Training changes {what}{listed_as_code(_layers(tensors))}, "
            f"which the saved {'adapter' if save.is_adapter else 'model'} leaves out.",
            program.site(config) if config else save.site,
            advice="Name them in the adapter's `modules_to_save`." if is_adapter else "Save the whole model.",
            severity="error" if is_adapter or not omission.saved else "warning",
            evidence={
                "left_out": [each.name for each in tensors[:8]],
                "saved_at": save.site and program.job.describe(save.site),
            },
            candidates=list(_keep_with_adapter(program, tensors, save) if is_adapter else _save_whole(program, save)),
        )


def _effect(case: Case) -> Effect:
    missing = sum(len(tensors) for _, tensors in _faults(case))
    return Effect(case.evidence.finished and bool(trained_saves(case)) and not missing, {"tensors_left_out": missing})


RULE = Rule("checkpoint-weights-left-out", __doc__, check, _effect)
