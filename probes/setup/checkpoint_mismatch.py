"""
The model has another shape than its checkpoint.

## What is detected
A size such as `vocab_size` or `max_position_embeddings` that the job overrides, so that a saved tensor no longer fits.
The shapes come from the checkpoint's headers, or else from its own config, so no weights are read.

## Why it hurts
Loading fails, after the weights have been downloaded. `ignore_mismatched_sizes` gets past that by throwing the trained
tensor away.

## Example
```python
model = AutoModelForCausalLM.from_pretrained(name, vocab_size=len(tokenizer))  # bad
model = AutoModelForCausalLM.from_pretrained(name)  # good
model.resize_token_embeddings(len(tokenizer))
```

## Fix safety
Safe: resizing the embeddings after loading, which keeps the trained rows. Other sizes get advice and no edit.
"""

import ast
from collections.abc import Iterator

from diagnose.fixes.editor import Editor, together
from diagnose.jobs.program import Program, last_name
from diagnose.jobs.source import Edit
from diagnose.probe import Candidate, Case, Problem, Rule
from diagnose.records.evidence import Objection

from ..source_code import call_at
from .objections import accepted, by_setting, explains_crash, objections


def _resize_afterwards(program: Program, objection: Objection) -> list[Edit]:
    """The size is given to the model's call, to that of its config, or assigned to the config."""
    editor = Editor(program)
    call = call_at(program, objection.site, "from_pretrained")
    statement = program.statement(call) if call else None
    if call is None or not isinstance(statement, ast.Assign):
        return []
    config = program.argument(call, "config")
    makers = [each for each in (call, config and program.resolve(config)) if isinstance(each, ast.Call)]
    given = next(filter(None, (program.keywords(each).get("vocab_size") for each in makers)), None)
    assigned = (each for each in program.nodes(ast.Assign) if last_name(each.targets[0]) == "vocab_size")
    assignment = next((each for each in assigned if isinstance(each.targets[0], ast.Attribute)), None)
    if given:
        size, removal = given.value, editor.remove(given)
    elif assignment:
        size, removal = assignment.value, editor.remove_statement(assignment)
    else:
        return []
    line = f"{program.text(statement.targets[0])}.resize_token_embeddings({program.text(size)})"
    return together(removal, editor.insert_after(call, line))


def check(case: Case) -> Iterator[Problem]:
    for name, (objection, *_) in by_setting(objections(case, "checkpoint")).items():
        is_vocabulary = name == "vocabulary"
        edits = _resize_afterwards(case.program, objection) if is_vocabulary else []
        yield Problem(
            f"The checkpoint cannot be loaded: {objection.message.partition(': ')[2]}.",
            objection.site,
            advice="Load it at its own size, then call `resize_token_embeddings`."
            if is_vocabulary
            else "Keep the checkpoint's size, or pass `ignore_mismatched_sizes=True` to train those tensors anew.",
            subject=name,
            candidates=[Candidate("Resize the embeddings after loading.", edits, safe=True)],
            explains_crash=explains_crash(case, objection),
        )


RULE = Rule("setup-checkpoint-mismatch", __doc__, check, accepted("checkpoint"))
