"""
`to_tf_dataset` is asked for a column that does not exist.

## What is detected
A name in `columns` that is in neither the data set nor the collator's batch. From the source alone:
`token_type_ids` with a tokenizer that is known to make none, such as that of GPT-2, RoBERTa or DistilBERT.

## Why it hurts
The call fails once all of the data has been tokenized, and names one column at a time.

## Example
```python
data.to_tf_dataset(columns=["input_ids", "token_type_ids"], ...)  # bad, for GPT-2
data.to_tf_dataset(columns=["input_ids"], ...)  # good
```

## Fix safety
Leaving out `token_type_ids` is safe, since the tokenizer makes them if the model needs them. Any other change is a
guess, and unsafe.
"""

import ast
import difflib
import re
from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.jobs.program import Program, string_value
from diagnose.probe import Candidate, Case, Effect, Problem, Rule

from ..source_code import tokenizer_loads
from .keras_code import FeedCode, feeds, for_all, mentions

_TYPES = "token_type_ids"
# The publishers' own checkpoints. Others may pair such a name with BERT's tokenizer.
_WITHOUT_TYPES = re.compile(
    r"((openai-community|distilbert|FacebookAI|facebook|google-t5|google|EleutherAI)/)?"
    r"((distil)?gpt2|distilbert|(distil|xlm-)?roberta|(flan-|m)?t5|bart|opt|gpt-neo|gpt-j)(-[\w.-]+)?"
)


def _makes_no_types(program: Program) -> bool:
    given = (program.argument(call, "pretrained_model_name_or_path", 0) for call in tokenizer_loads(program))
    names = [string_value(program.origin(each)) if each else None for each in given]
    is_known = bool(names) and all(_WITHOUT_TYPES.fullmatch(name or "") for name in names)
    return is_known and not mentions(program, _TYPES, "return_token_type_ids", "model_input_names")


def _absent(feed: FeedCode) -> list[str]:
    if feed.seen:
        return feed.seen.absent
    return [_TYPES] if _TYPES in feed.names("columns") and _makes_no_types(feed.program) else []


def _candidates(name: str, asking: list[FeedCode], columns: list[str]) -> Iterator[Candidate]:
    editor = Editor(asking[0].program)
    nodes: list[ast.expr] = [each.names("columns")[name] for each in asking]
    for close in difflib.get_close_matches(name, set(columns) - asking[0].names("columns").keys(), n=1, cutoff=0.8):
        yield Candidate(
            f"Ask for `{close}`.", for_all([editor.replace(each, editor.quote(close, each)) for each in nodes])
        )
    yield Candidate(
        f"Leave out `{name}`.", for_all([each.with_columns(without=name) for each in asking]), safe=name == _TYPES
    )


def check(case: Case) -> Iterator[Problem]:
    all_feeds, crash = feeds(case), case.evidence.crash
    for feed in all_feeds:
        for name in _absent(feed):
            asking = [
                each for each in all_feeds if name in each.names("columns") and (not each.seen or name in _absent(each))
            ]
            columns = feed.seen.columns if feed.seen else []
            yield Problem(
                f"There is no `{name}` column" + (", since this tokenizer makes none." if name == _TYPES else "."),
                case.program.site(feed.names("columns").get(name, feed.call)),
                advice=f"Remove `{name}` from `columns`.",
                subject=name,
                evidence={"columns": columns} if columns else {},
                candidates=list(_candidates(name, asking, columns)) if asking else [],
                explains_crash=crash is not None and f"Column {name} not found" in crash.message,
            )


def _effect(case: Case) -> Effect:
    seen = case.evidence.feeds
    return Effect(bool(seen), {"absent_columns": sorted({name for feed in seen for name in feed.absent})})


RULE = Rule("labels-column-absent", __doc__, check, _effect)
