"""
The saved model comes back as another one.

## What is detected
After a `save_pretrained` or `save_model` of a transformers model, the folder is loaded with `from_pretrained`. Each
parameter is compared with the trained one, and then the two models' answers. It is not reported if the job also saves
the model's state dict, which it can load into a model of its own making.

## Why it hurts
`from_pretrained` builds the model from its config. A head that was replaced by hand, a layer that was added, or an
adapter that was never merged is not in the config, and comes back random or not at all.

## Example
```python
peft_model.base_model.save_pretrained("tuned")  # bad: the names are still those of the adapter's layers
peft_model.merge_and_unload().save_pretrained("tuned")  # good
```

## Fix safety
Unsafe: merging changes the model in memory, and `num_labels` resets the names of the labels.
"""

import ast
from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.jobs.program import Program, last_name
from diagnose.probe import Candidate, Case, Effect, Problem, Rule
from diagnose.records.checkpoints import Reload, Save

from ..source_code import call_at, receiver
from ..wording import listed_as_code
from .save_code import has_unseen_save, saved_model, subject_at, trained_saves

_TOLERANCE = 1e-2


def _differs(reload: Reload) -> bool:
    return bool(reload.lost) or (reload.answers_differ_by or 0) > _TOLERANCE


def _candidates(program: Program, save: Save, reload: Reload) -> Iterator[Candidate]:
    editor, call = Editor(program), call_at(program, save.site, "save_pretrained", "save_model")
    model, owner = saved_model(program, save), receiver(call)
    if call is None or owner is None:
        return
    if any("base_layer" in name for name in reload.lost) and last_name(call) == "save_pretrained":
        wrapped = (program.parent(each) for each in program.calls("get_peft_model"))
        names = [program.text(each.targets[0]) for each in wrapped if isinstance(each, ast.Assign)]
        for name in dict.fromkeys([*names, program.text(owner).partition(".")[0] + ".model"]):
            yield Candidate("Merge the adapter, and save that.", editor.replace(owner, f"{name}.merge_and_unload()"))
    for rows in {shape[0] for shape in reload.resized.values()}:
        for setting in ("num_labels", "vocab_size"):
            edits = editor.insert_before(call, f"{model}.config.{setting} = {rows}")
            yield Candidate(f"Give the config the `{setting}` that the model has.", edits)


def check(case: Case) -> Iterator[Problem]:
    saves = trained_saves(case)
    if (
        not case.evidence.finished
        or has_unseen_save(case)
        or any(each.by_job and not each.has_config for each in saves)
    ):
        return
    for save in saves:
        if save.reload is None or not _differs(save.reload) or save.prefix:
            continue
        reload, names = save.reload, listed_as_code(save.reload.resized or save.reload.lost, 2)
        if reload.resized:
            message = f"`from_pretrained` cannot load this: the saved config gives {names} another shape."
        elif reload.lost:
            message = f"`from_pretrained` does not bring back {names} from this save."
        else:
            message = "Loaded with `from_pretrained`, this model has the same weights and gives other answers."
        yield Problem(
            message,
            save.site,
            advice="Make the config describe the model, merge any adapter first, or save the `state_dict()` as well.",
            severity="warning",
            subject=subject_at(case, save),
            evidence={"tensors_lost": len(reload.lost), "tensors": reload.tensors},
            candidates=list(_candidates(case.program, save, reload)),
        )


def _effect(case: Case) -> Effect:
    reloads = [save.reload for save in trained_saves(case) if save.reload]
    lost = sum(len(each.lost) for each in reloads)
    return Effect(bool(reloads) and not any(map(_differs, reloads)), {"tensors_lost": lost})


RULE = Rule("checkpoint-reload-differs", __doc__, check, _effect)
