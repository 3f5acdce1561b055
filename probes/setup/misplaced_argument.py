"""
An argument is given to the wrong object.

## What is detected
An argument of a Trainer that is given to its training arguments, or the other way round. Keywords are followed
through dicts and `**`.

## Why it hurts
The call raises a TypeError. Deleting the argument hides the error, and loses the metrics or the setting.

## Example
```python
args = TrainingArguments("out", compute_metrics=score)  # bad
trainer = Trainer(model, args, compute_metrics=score)  # good
```

## Fix safety
Safe. The argument is moved, with its value as it is.
"""

import ast
from collections.abc import Iterator

from diagnose.fixes.editor import Editor, together
from diagnose.jobs import libraries
from diagnose.jobs.libraries import Signature
from diagnose.jobs.program import Program
from diagnose.probe import Candidate, Case, Problem, Rule

from .calls import (
    Rejected,
    class_signature,
    crash_mentions,
    gets_past_setup,
    new_name,
    rejected_arguments,
    severity,
    subject,
)

_PARTNERS = {"TrainingArguments": "Trainer", "Trainer": "TrainingArguments"}


def _partner(program: Program, rejected: Rejected) -> tuple[ast.Call | None, Signature | None]:
    """The Trainer that receives these arguments, or the arguments that this Trainer receives."""
    wanted = next((_PARTNERS[name] for name in rejected.signature.lineage if name in _PARTNERS), None)
    for call in program.nodes(ast.Call) if wanted else ():
        signature = class_signature(program, call.func)
        if signature and wanted in signature.lineage:
            trainer, arguments = (call, rejected.call) if wanted == "Trainer" else (rejected.call, call)
            given = program.argument(trainer, "args", 1)
            if given and program.resolve(given) is arguments:
                return call, signature
    return None, libraries.signature(f"transformers.{wanted}") if wanted else None


def _own_config(signature: Signature) -> Signature | None:
    """SFTConfig for SFTTrainer, and so on."""
    suffix = "Config" if signature.library == "trl" else "TrainingArguments"
    names = (f"{signature.library}.{name.removesuffix('Trainer')}{suffix}" for name in signature.lineage)
    return next(filter(None, map(libraries.signature, names)), None) if "Trainer" in signature.lineage else None


def rightful_owner(program: Program, rejected: Rejected) -> tuple[ast.Call | None, Signature, str] | None:
    """The call and class that take this argument, and its name there."""
    name = rejected.argument.name
    if new_name(rejected.signature, name):
        return None
    call, partner = _partner(program, rejected)
    seq2seq = libraries.signature("transformers.Seq2SeqTrainingArguments") if partner else None
    for target, signature in ((call, partner), (None, _own_config(rejected.signature)), (None, seq2seq)):
        if signature and (found := name if name in signature.parameters else new_name(signature, name)):
            return target, signature, found
    return None


def check(case: Case) -> Iterator[Problem]:
    program, editor = case.program, Editor(case.program)
    for rejected in rejected_arguments(case):
        if (owner := rightful_owner(program, rejected)) is None:
            continue
        target, signature, name = owner
        argument = rejected.argument
        edits = editor.remove(argument)
        if target is None:
            edits = []
        elif name not in program.keywords(target):
            edits = together(edits, editor.add_keyword(target, name, program.text(argument.value)))
        yield Problem(
            f"`{argument.name}` belongs to {signature.name}, and {rejected.signature.name} rejects it.",
            program.site(argument.key),
            advice=f"Pass it as `{name}` to {signature.name}.",
            severity=severity(case),
            subject=subject(program, rejected.call, argument.name),
            evidence={"installed": libraries.installed(signature.library)},
            candidates=[Candidate(f"Move `{argument.name}` to {signature.name}.", edits, safe=True)],
            explains_crash=crash_mentions(case, argument.name),
        )


RULE = Rule("setup-misplaced-argument", __doc__, check, gets_past_setup)
