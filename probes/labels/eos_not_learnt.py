"""
The model is never taught to stop.

## What is detected
Rows that end in an EOS token whose label is always ignored, as happens when the pad token is the EOS token and
padding is masked by value. Also answers to a masked prompt, or sequence-to-sequence targets, of which none ends in
a special token or a line break. Plain text without any EOS is not reported.

## Why it hurts
The loss looks normal, and the trained model runs on until it reaches the length limit.

## Example
```python
tokenizer.pad_token = tokenizer.eos_token  # bad, with DataCollatorForLanguageModeling
tokenizer.add_special_tokens({"pad_token": "<|pad|>"})  # good, followed by resize_token_embeddings
```

## Fix safety
Unsafe, since it changes the targets and may add a token to the vocabulary.
"""

import ast
from collections.abc import Iterator

from diagnose.fixes.editor import Editor, together
from diagnose.fixes.trainer_code import tokenizer_name
from diagnose.jobs.program import Program, last_name
from diagnose.probe import Candidate, Case, Problem, Rule
from diagnose.records.evidence import Run

from ..shared import subject_of
from ..source_code import settings_named
from .effects import on_targets
from .label_code import counted_runs, labels_site, model_variable


def _pad_assignment(program: Program) -> tuple[ast.Assign, ast.Attribute] | None:
    for node in program.nodes(ast.Assign):
        target = node.targets[0]
        if (
            isinstance(target, ast.Attribute)
            and target.attr.startswith("pad_token")
            and "config" not in program.text(target)
        ):
            return node, target
    return None


def _masking_by_value(program: Program) -> Iterator[ast.Compare]:
    for node in program.nodes(ast.Compare):
        is_pad = last_name(program.resolve(node.comparators[0])) in ("pad_token_id", "eos_token_id")
        if is_pad and "-100" in program.text(program.statement(node)) and isinstance(node.ops[0], ast.Eq):
            yield node


def _unmask(program: Program, run: Run) -> Iterator[Candidate]:
    editor = Editor(program)
    for comparison in list(_masking_by_value(program))[:1]:
        near = ast.walk(program.scope(comparison))
        holders = [
            each
            for each in near
            if isinstance(each, ast.Subscript | ast.Attribute) and each.lineno <= comparison.lineno
        ]
        masks = [
            program.text(each).replace("input_ids", "attention_mask")
            for each in holders
            if "input_ids" in program.text(each)
        ]
        for mask in list(dict.fromkeys(masks))[:2]:
            yield Candidate("Find padding by the attention mask.", editor.replace(comparison, f"{mask} == 0"))
    if found := _pad_assignment(program):
        assignment, tokenizer = found[0], program.text(found[1].value)
        if run.tokens.unknown not in (None, run.tokens.eos):
            edits = editor.replace(assignment, f"{tokenizer}.pad_token = {tokenizer}.unk_token")
            yield Candidate("Pad with the unknown token.", edits)
        if model := model_variable(program):
            pad = f"{{{editor.quote('pad_token', model)}: {editor.quote('<|pad|>', model)}}}"
            add = editor.replace(assignment, f"{tokenizer}.add_special_tokens({pad})")
            outer = program.parent(assignment)
            last = max(model, outer if isinstance(outer, ast.If) else assignment, key=lambda node: node.lineno)
            resize = editor.insert_after(last, f"{model.id}.resize_token_embeddings(len({tokenizer}))")
            yield Candidate("Give padding a token of its own.", together(add, resize))
    for call in program.calls("DataCollatorForLanguageModeling")[:1]:
        if given := program.argument(call, "tokenizer", 0):
            name, imports = editor.imported("transformers", "DataCollatorForSeq2Seq", call)
            rows = (
                f"[{{**row, {editor.quote('labels', call)}: row[{editor.quote('input_ids', call)}]}} for row in rows]"
            )
            edits = imports + editor.replace(call, f"lambda rows: {name}({program.text(given)})({rows})")
            yield Candidate("Mask only the padding that the collator adds.", edits)


def _append(program: Program, run: Run) -> Iterator[Candidate]:
    editor = Editor(program)
    for call, _ in settings_named(program, "add_special_tokens") if run.model and run.model.encoder_decoder else ():
        yield Candidate("Let the tokenizer add its EOS.", editor.remove(program.keywords(call)["add_special_tokens"]))
    for node in program.nodes(ast.BinOp):
        is_masked_prompt = isinstance(node.left, ast.BinOp) and program.text(node.left).startswith("[-100]")
        answer = program.resolve(node.right)
        if is_masked_prompt and answer is not node.right and (tokenizer := tokenizer_name(program, answer)):
            yield Candidate(
                "End each answer with the EOS token.", editor.append(answer, f" + [{tokenizer}.eos_token_id]")
            )


def check(case: Case) -> Iterator[Problem]:
    program = case.program
    for run, _, targets in counted_runs(case):
        if targets.eos_supervised:
            continue
        if targets.eos_masked:
            cause = ", because it is also the pad token" if run.tokens.pad == run.tokens.eos else ""
            at_fault = [*_masking_by_value(program), *(_pad_assignment(program) or ())]
            message = f"The EOS token that ends each text is masked{cause}. The model never learns to stop."
            site = program.site(at_fault[0]) if at_fault else labels_site(program, run)
            candidates = _unmask(program, run)
        elif targets.answers_without_stop and not targets.answers_with_stop:
            message = "No answer ends with an EOS token, so the model never learns to stop."
            site, candidates = labels_site(program, run), _append(program, run)
        else:
            continue
        yield Problem(
            message,
            site,
            advice="End each text with the EOS token, and mask padding by the attention mask or by a token of its own.",
            severity="warning",
            subject=subject_of(case, run),
            evidence={"eos_tokens_masked": targets.eos_masked, "rows_checked": targets.rows},
            candidates=list(candidates),
        )


_EFFECT = on_targets("eos_tokens_supervised", lambda t: t.eos_supervised, lambda t: t.eos_supervised > 0)
RULE = Rule("labels-eos-not-learnt", __doc__, check, _EFFECT)
