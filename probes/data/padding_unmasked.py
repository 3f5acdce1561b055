"""
The model attends to padding.

## What is detected
Training batches of a transformers model with pad tokens that no attention mask hides. Padding on the right of a
causal model is harmless, and is not reported.

## Why it hurts
Each row's result depends on how much padding its batch happened to need, so the model behaves differently on a single
text.

## Example
```python
model(batch["input_ids"], labels=labels)  # bad
model(batch["input_ids"], attention_mask=batch["attention_mask"], labels=labels)  # good
```

## Fix safety
Unsafe, since it changes what the model reads.
"""

from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.fixes.trainer_code import tokenizer_name
from diagnose.jobs.program import last_name
from diagnose.probe import Candidate, Case, Effect, Problem, Rule
from diagnose.records.data import Padding
from diagnose.records.evidence import Run

from ..shared import code_of, trains
from .sets import training_sets

_SUMMARY = "Mask the padding."


def _candidates(case: Case, run: Run, padding: Padding) -> Iterator[Candidate]:
    program, editor, code = case.program, Editor(case.program), code_of(case, run)
    site = padding.stack[-1] if padding.stack else None
    for call in program.calls_at(site) if site != run.site or not code else ():
        given = program.argument(call, "input_ids", 0)
        is_model = "input_ids" in program.keywords(call) or not program.qualified(call.func)
        mask = program.argument(call, "attention_mask", 1)
        if given and is_model and bool(mask) == padding.has_mask and last_name(call) not in ("to", "view", "float"):
            tokenizer = tokenizer_name(program, call)
            pad = f"{tokenizer}.pad_token_id" if tokenizer else padding.pad
            made = f"{editor.operand(given)}.ne({pad}).long()"
            edits = editor.replace(mask, made) if mask else editor.add_keyword(call, "attention_mask", made)
            yield Candidate(_SUMMARY, edits)
    if code and code.call:
        mask_key, ids = (editor.quote(name, code.call) for name in ("attention_mask", "input_ids"))
        method = f".map(lambda row: {{{mask_key}: [int(token != {padding.pad}) for token in row[{ids}]]}})"
        yield from (Candidate(_SUMMARY, edits) for edits in code.transform_data(method))


def check(case: Case) -> Iterator[Problem]:
    for subject, run, data in training_sets(case):
        if (padding := data.padding) and padding.unmasked:
            code, site = code_of(case, run), padding.stack[-1] if padding.stack else None
            cause = "the attention mask does not hide it" if padding.has_mask else "the model gets no attention mask"
            yield Problem(
                f"{padding.unmasked / padding.tokens:.0%} of the rehearsed tokens are padding, and {cause}.",
                code.given_site("train_dataset") if code and site == run.site else site,
                advice="Keep the tokenizer's `attention_mask`, and pass it to the model.",
                severity="warning",
                subject=subject,
                evidence={"padding_unmasked": padding.unmasked, "tokens_checked": padding.tokens},
                candidates=list(_candidates(case, run, padding)),
            )


def _effect(case: Case) -> Effect:
    seen = [data.padding for _, _, data in training_sets(case) if data.padding]
    unmasked = sum(each.unmasked for each in seen)
    return Effect(trains(case) and bool(seen) and not unmasked, {"padding_unmasked": unmasked})


RULE = Rule("data-padding-unmasked", __doc__, check, _effect)
