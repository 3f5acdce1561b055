"""
The model is a base model, which has no head and computes no loss.

## What is detected
A model such as `AutoModel` gives, where the job asks it for a loss or for logits.

## Why it hurts
The first step fails, with a message about an argument or an output rather than about the class.

## Example
```python
AutoModel.from_pretrained(name)  # bad
AutoModelForSequenceClassification.from_pretrained(name, num_labels=3)  # good
```

## Fix safety
Unsafe, since it chooses the task.
"""

import ast
import re
from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.jobs.program import last_name
from diagnose.probe import Candidate, Case, Problem, Rule
from diagnose.records.evidence import Run

from ..shared import crash_text, subject_of
from ..source_code import receiver
from .effects import loss_is_computed
from .label_code import label_column

_SYMPTOMS = re.compile(
    r"did not return a loss.*last_hidden_state|unexpected keyword argument 'labels'"
    r"|ModelOutput\w*' object has no attribute '(loss|logits)'|KeyError: '(loss|logits)'",
    re.DOTALL,
)


def base_model_call(case: Case, run: Run) -> ast.Call | None:
    """Where the job loads the base model that it then fails to get a loss from."""
    name = run.model.built.class_name if run.model else ""
    if not name.endswith("Model") or "Head" in name or run.losses or not _SYMPTOMS.search(crash_text(case, run)):
        return None
    loads = case.program.calls("from_pretrained", "from_config")
    return next((call for call in loads if (owner := receiver(call)) and last_name(owner) in ("AutoModel", name)), None)


def _tasks(run: Run) -> list[tuple[str, int | None]]:
    """The tasks that the job may mean, each with its number of classes, the likeliest first."""
    column = label_column(run)
    if column and not column.depth:
        return [("SequenceClassification", 1 if column.kind == "float" else column.distinct)]
    if run.trainer is None:
        return [("SequenceClassification", None), ("CausalLM", None), ("MaskedLM", None)]
    collator = run.trainer.collator.class_name if run.trainer.collator else ""
    if "TokenClassification" in collator:
        return [("TokenClassification", None)]
    name = run.model.built.class_name if run.model else ""
    if re.search("(?i)bert|electra", name):
        return [("MaskedLM", None)]
    return [("Seq2SeqLM" if re.search("T5|Bart|Marian|Pegasus", name) else "CausalLM", None)]


def _candidates(case: Case, run: Run, call: ast.Call) -> Iterator[Candidate]:
    editor = Editor(case.program)
    for task, classes in _tasks(run):
        spelling, edits = editor.imported("transformers", f"AutoModelFor{task}", call)
        edits += editor.replace(call.func, f"{spelling}.{last_name(call)}")
        if (
            classes
            and last_name(call) == "from_pretrained"
            and not {"config", "num_labels"} & case.program.keywords(call).keys()
        ):
            edits += editor.add_keyword(call, "num_labels", str(classes))
        yield Candidate(f"Load it with `AutoModelFor{task}`.", edits)


def check(case: Case) -> Iterator[Problem]:
    for run in case.evidence.training_runs:
        if run.model and (call := base_model_call(case, run)):
            yield Problem(
                f"{run.model.built.class_name} has no head, so it returns neither logits nor a loss.",
                case.program.site(call),
                advice="Load the class for your task, such as `AutoModelForSequenceClassification`.",
                subject=subject_of(case, run),
                evidence={"model": run.model.built.class_name},
                candidates=list(_candidates(case, run, call)),
                explains_crash=True,
            )


RULE = Rule("labels-no-head", __doc__, check, loss_is_computed)
