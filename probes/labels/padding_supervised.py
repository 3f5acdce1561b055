"""
The model is trained to predict padding.

## What is detected
Targets at padded positions that the loss does not ignore. Where the pad token is also the EOS token, the first one
counts as the EOS.

## Why it hurts
Padding is easy to predict and often most of the batch. The loss looks good while the real tokens get little of
the gradient.

## Example
```python
row["labels"] = tokenizer(text_target=text, padding="max_length")["input_ids"]  # bad
row["labels"] = tokenizer(text_target=text)["input_ids"]  # good: DataCollatorForSeq2Seq pads with -100
```

## Fix safety
Unsafe, since it changes the loss.
"""

import ast
from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.fixes.trainer_code import tokenizer_name
from diagnose.jobs.program import Program, last_name
from diagnose.probe import Candidate, Case, Problem, Rule
from diagnose.records.evidence import Loss, Run

from ..shared import subject_of
from ..source_code import settings_named
from .effects import on_targets
from .label_code import counted_runs, label_expressions, labels_site, loss_call, model_call, sibling

_SUMMARY = "Mark padding with -100, so that the loss ignores it."


def _producer(program: Program, node: ast.expr) -> ast.expr:
    """`tokenizer(...)` for `targets["input_ids"]`."""
    node = program.resolve(node)
    return _producer(program, node.value) if isinstance(node, ast.Subscript | ast.Attribute) else node


def _at_the_padding(program: Program, run: Run) -> Iterator[Candidate]:
    editor = Editor(program)
    for maker, value in settings_named(program, "label_pad_token_id"):
        if program.text(value) != "-100":
            yield Candidate(_SUMMARY, editor.set_keyword(maker, "label_pad_token_id", -100))
    collator = run.trainer.collator.class_name if run.trainer and run.trainer.collator else ""
    for made in label_expressions(program)[:2]:
        call = _producer(program, made)
        keywords = program.keywords(call) if isinstance(call, ast.Call) else {}
        if "padding" in keywords and collator == "DataCollatorForSeq2Seq":
            yield Candidate("Leave padding to the collator, which uses -100.", editor.remove(keywords["padding"]))
        if isinstance(call, ast.Call) and last_name(call) == "pad_sequence":
            yield Candidate(_SUMMARY, editor.set_keyword(call, "padding_value", -100))
        for product in (node for node in ast.walk(program.resolve(made)) if isinstance(node, ast.BinOp)):
            filler = (
                product.left.elts if isinstance(product.op, ast.Mult) and isinstance(product.left, ast.List) else []
            )
            if len(filler) == 1 and program.text(filler[0]) != "-100":
                yield Candidate(_SUMMARY, editor.replace(filler[0], "-100"))


def _masked_afterwards(program: Program, run: Run, loss: Loss) -> Iterator[Candidate]:
    editor = Editor(program)
    by_mask = not (run.model and run.model.encoder_decoder)
    call = model_call(program, run)
    given = program.argument(call, "labels")
    for made in [*filter(None, [given]), *label_expressions(program)[:1]]:
        tokenizer, ids = tokenizer_name(program, made), editor.operand(made)
        pad = f"{tokenizer}.pad_token_id" if tokenizer else str(run.tokens.pad)
        passed = program.argument(call, "attention_mask") if made is given else None
        mask = (editor.operand(passed) if passed else sibling(program, made, "attention_mask")) if by_mask else None
        tensor = f"{ids}.masked_fill({f'{mask} == 0' if mask else f'{ids} == {pad}'}, -100)"
        if mask:
            flat = f"[token if real else -100 for token, real in zip({ids}, {mask})]"
            nested = f"[[token if real else -100 for token, real in zip(*row)] for row in zip({ids}, {mask})]"
        elif run.tokens.pad == run.tokens.eos:  # The first of them ends the text.
            tensor = f"{ids}.masked_fill(({ids} == {pad}).cumsum(-1) > 1, -100)"
            flat = f"[-100 if {pad} in {ids}[:place] else token for place, token in enumerate({ids})]"
            nested = f"[[-100 if {pad} in row[:place] else token for place, token in enumerate(row)] for row in {ids}]"
        else:
            flat = f"[-100 if token == {pad} else token for token in {ids}]"
            nested = f"[[-100 if token == {pad} else token for token in row] for row in {ids}]"
        is_tensor = made is given or "return_tensors" in program.text(program.statement(_producer(program, made)))
        for form in [tensor] if made is given else [tensor, nested, flat] if is_tensor else [nested, flat, tensor]:
            yield Candidate(_SUMMARY, editor.replace(made, form))
    if (own := loss_call(program, loss)) and run.tokens.pad not in (None, run.tokens.eos) and not (by_mask or given):
        maker = program.resolve(own.func)
        yield Candidate(
            "Have the loss ignore the pad token.",
            editor.set_keyword(maker if isinstance(maker, ast.Call) else own, "ignore_index", run.tokens.pad),
        )


def check(case: Case) -> Iterator[Problem]:
    for run, loss, targets in counted_runs(case):
        if targets.padding_supervised:
            share = targets.padding_supervised / targets.supervised
            yield Problem(
                f"{share:.0%} of the supervised tokens are padding.",
                labels_site(case.program, run),
                advice=f"Set the labels to {loss.ignore_index} wherever a row is padded.",
                severity="warning",
                subject=subject_of(case, run),
                evidence={"padding_supervised": targets.padding_supervised, "rows_checked": targets.rows},
                candidates=[*_at_the_padding(case.program, run), *_masked_afterwards(case.program, run, loss)],
            )


_EFFECT = on_targets("padding_supervised", lambda t: t.padding_supervised, lambda t: not t.padding_supervised)
RULE = Rule("labels-padding-supervised", __doc__, check, _EFFECT)
