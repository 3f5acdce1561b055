"""
Some rows hold a token for which the model has no embedding.

## What is detected
A token id beyond the embedding table in any training row that was read, although the rehearsed batches had none. If
they had, or the id is a label too, see `labels-out-of-range`.

## Why it hurts
The job fails when it reaches that row, which may be hours in. On a GPU the message is only "device-side assert
triggered".

## Example
```python
tokenizer.add_tokens(["<url>"])  # bad, on its own
model.resize_token_embeddings(len(tokenizer))  # good
```

## Fix safety
Unsafe, since the model gains rows that it has to learn.
"""

from collections.abc import Iterator

from diagnose.probe import Case, Effect, Problem, Rule

from ..labels.out_of_range import has_label_outside, resize_embeddings, stopped_by_ids
from ..shared import trains
from .sets import training_sets
from .wrong_tokenizer import has_wrong_tokenizer


def check(case: Case) -> Iterator[Problem]:
    for subject, run, data in training_sets(case):
        ids = data.token_ids
        if ids is None or not ids.rows_beyond or has_wrong_tokenizer(data) or has_label_outside(run):
            continue
        if stopped_by_ids(case):
            continue
        added = case.program.calls("add_special_tokens", "add_tokens")
        yield Problem(
            f"{ids.rows_beyond:,} of {ids.rows:,} rows hold a token beyond the model's {ids.embeddings:,} embeddings.",
            case.program.site(added[-1]) if added else run.forward_site,
            advice="Use the model's own tokenizer, and call `resize_token_embeddings` after adding tokens.",
            subject=subject,
            evidence={"rows_checked": ids.rows, "embeddings": ids.embeddings, "tokenizer_size": ids.tokenizer_size},
            candidates=list(resize_embeddings(case)),
        )


def _effect(case: Case) -> Effect:
    beyond = sum(data.token_ids.rows_beyond for _, _, data in training_sets(case) if data.token_ids)
    return Effect(trains(case) and not beyond, {"rows_without_an_embedding": beyond})


RULE = Rule("data-token-out-of-range", __doc__, check, _effect)
