"""
Tokens that the data set masks are trained on all the same.

## What is detected
Rows whose `labels` mask a prompt, and batches in which that mask is gone. DataCollatorForLanguageModeling does
this: it makes new labels from `input_ids`.

## Why it hurts
The model spends its training on the prompts. The loss looks normal.

## Example
```python
Trainer(..., data_collator=DataCollatorForLanguageModeling(tokenizer, mlm=False))  # bad, with your own labels
Trainer(..., data_collator=DataCollatorForSeq2Seq(tokenizer))  # good
```

## Fix safety
Unsafe, since it changes which tokens are learnt.
"""

from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.fixes.trainer_code import tokenizer_name
from diagnose.probe import Candidate, Case, Problem, Rule

from ..shared import code_of, subject_of
from .effects import on_targets
from .label_code import counted_runs, model_call

_SUMMARY = "Use a collator that pads the labels and keeps them."


def _candidates(case: Case) -> Iterator[Candidate]:
    program, editor = case.program, Editor(case.program)
    for call in program.calls("DataCollatorForLanguageModeling")[:1]:
        if tokenizer := program.argument(call, "tokenizer", 0):
            name, imports = editor.imported("transformers", "DataCollatorForSeq2Seq", call)
            edits = imports + editor.replace(call, f"{name}({program.text(tokenizer)})")
            yield Candidate(_SUMMARY, edits)


def check(case: Case) -> Iterator[Problem]:
    program = case.program
    for run, _, targets in counted_runs(case):
        if not targets.unmasked_by_batching or (run.model and run.model.masked_lm):
            continue
        code, candidates = code_of(case, run), list(_candidates(case))
        if code and (tokenizer := tokenizer_name(program, code.call)) and not candidates:
            edits = code.use_collator("DataCollatorForSeq2Seq", tokenizer)
            candidates.append(Candidate(_SUMMARY, edits))
        labels = program.argument(model_call(program, run), "labels")
        if labels and "input_ids" in program.text(labels):
            edits = Editor(program).replace(labels, program.text(labels).replace("input_ids", "labels"))
            candidates.insert(0, Candidate("Pass the data set's own labels.", edits))
        yield Problem(
            "The labels are made anew from the inputs, so the tokens that the data set masks are trained on.",
            code.given_site("data_collator") if code else run.forward_site,
            advice="Keep the data set's labels, and pad them with -100, as DataCollatorForSeq2Seq does.",
            severity="warning",
            subject=subject_of(case, run),
            evidence={"masked_tokens_supervised": targets.unmasked_by_batching, "rows_checked": targets.rows},
            candidates=candidates,
        )


_EFFECT = on_targets("supervised_tokens", lambda t: t.supervised, lambda t: not t.unmasked_by_batching)
RULE = Rule("labels-mask-overwritten", __doc__, check, _EFFECT, hides=("labels-eos", "labels-all-ignored"))
