"""
The tokenizer is not the pretrained model's.

## What is detected
A tokenizer from another checkpoint than the model, whose ids in the training batches mostly stand for other tokens in
the tokenizer that was saved with the model. One with the same vocabulary, and one that the embeddings were resized
for, are not reported.

## Why it hurts
Each id selects the embedding of some other word. Nothing fails, and most of the pretraining is lost.

## Example
```python
AutoTokenizer.from_pretrained("bert-base-cased"), AutoModel.from_pretrained("bert-base-uncased")  # bad
AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)  # good
```

## Fix safety
Unsafe, since it changes what the model reads.
"""

import ast
from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.probe import Candidate, Case, Effect, Problem, Rule
from diagnose.records.data import TrainingData

from ..shared import trains
from ..source_code import tokenizer_loads
from .sets import training_sets


def has_wrong_tokenizer(data: TrainingData) -> bool:
    return bool(data.vocabulary and 2 * data.vocabulary.different > data.vocabulary.ids)


def _loads(case: Case) -> list[ast.Call]:
    return [call for call in tokenizer_loads(case.program) if call.args]


def _candidates(case: Case, name: str) -> Iterator[Candidate]:
    editor = Editor(case.program)
    for call in _loads(case)[:2]:
        named = editor.replace(call.args[0], editor.quote(name, call))
        if isinstance(call.func, ast.Attribute) and "Auto" not in case.program.text(call.func):
            spelling, imports = editor.imported("transformers", "AutoTokenizer", call)
            named += imports + editor.replace(call.func.value, spelling)
        yield Candidate("Load the model's own tokenizer.", named)


def check(case: Case) -> Iterator[Problem]:
    for subject, run, data in training_sets(case):
        if (found := data.vocabulary) and has_wrong_tokenizer(data):
            yield Problem(
                f"The tokenizer is not that of {found.model}: {found.different} of {found.ids} ids in the batches "
                "stand for another token there.",
                next(map(case.program.site, _loads(case)), run.forward_site),
                advice="Load the tokenizer from the same checkpoint as the model.",
                subject=subject,
                evidence={"ids_checked": found.ids, "ids_of_another_token": found.different},
                candidates=list(_candidates(case, found.model)),
            )


def _effect(case: Case) -> Effect:
    different = sum(data.vocabulary.different for _, _, data in training_sets(case) if data.vocabulary)
    return Effect(trains(case) and not different, {"ids_of_another_token": different})


RULE = Rule("data-wrong-tokenizer", __doc__, check, _effect)
