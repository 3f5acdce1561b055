"""
A setting is stored under a name that the library never reads.

## What is detected
An assignment to an attribute of the training arguments or the Trainer, or a field in a subclass of the arguments,
whose name is obsolete, misspelt or belongs to the other object, and which the job itself never reads.

## Why it hurts
Python accepts the assignment without a word, and the job trains as if the line were not there.

## Example
```python
args.evaluation_strategy = "epoch"  # bad
args.eval_strategy = "epoch"  # good
```

## Fix safety
Safe for the evaluation schedule. Any other setting starts to affect training, so its fix is unsafe.
"""

import ast
import difflib
from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.jobs import libraries
from diagnose.jobs.libraries import Signature
from diagnose.jobs.program import Program, last_name, string_value
from diagnose.probe import Candidate, Case, Effect, Problem, Rule

from ..evaluation.schedule import describe_schedules
from .calls import class_signature, is_guarded, new_name


def _arguments_class(program: Program, holder: ast.expr) -> Signature | None:
    """The class of an expression that holds training arguments."""
    if isinstance(holder, ast.Attribute) and holder.attr == "args":
        trainer = program.resolve(holder.value)
        signature = class_signature(program, trainer.func) if isinstance(trainer, ast.Call) else None
        given = program.argument(trainer, "args", 1) if isinstance(trainer, ast.Call) and signature else None
        return _arguments_class(program, given) if given else None
    made = program.resolve(holder)
    if isinstance(made, ast.Call) and (signature := class_signature(program, made.func)):
        return signature if "TrainingArguments" in signature.lineage else None
    target = program.definition(holder)
    unpacked = program.parent(target) if target else None
    parsed = program.assigned_value(unpacked)
    if isinstance(unpacked, ast.Tuple) and parsed and last_name(parsed).startswith("parse_"):
        for parser in program.calls("HfArgumentParser", "TrlParser"):
            classes = getattr(parser.args[0], "elts", parser.args[:1]) if parser.args else []
            if len(classes) == len(unpacked.elts) and isinstance(target, ast.Name):
                signature = class_signature(program, classes[unpacked.elts.index(target)])
                return signature if signature and "TrainingArguments" in signature.lineage else None
    return None


def _settings(program: Program) -> Iterator[tuple[ast.Attribute | ast.Name, Signature]]:
    for attribute in program.nodes(ast.Attribute):
        if isinstance(attribute.ctx, ast.Store) and (signature := _arguments_class(program, attribute.value)):
            yield attribute, signature
    for subclass in program.nodes(ast.ClassDef):
        base = class_signature(program, subclass.bases[0]) if subclass.bases else None
        for field in subclass.body if base and "TrainingArguments" in base.lineage else ():
            if base and isinstance(field, ast.AnnAssign) and isinstance(field.target, ast.Name):
                yield field.target, base


def check(case: Case) -> Iterator[Problem]:
    program = case.program
    read = {node.attr for node in program.nodes(ast.Attribute) if isinstance(node.ctx, ast.Load)}
    read |= {string_value(call.args[1]) or "" for call in program.calls("getattr") if len(call.args) > 1}
    for target, signature in _settings(program):
        name = last_name(target)
        if name in signature.parameters or name in read or name.startswith("_") or is_guarded(program, target):
            continue
        meant = new_name(signature, name)
        trainer = libraries.signature("transformers.Trainer")
        if not meant and isinstance(target, ast.Attribute):
            meant = next(iter(difflib.get_close_matches(name, signature.parameters, n=1, cutoff=0.9)), None)
        if not meant and not (isinstance(target, ast.Attribute) and trainer and name in trainer.parameters):
            continue
        if any(last_name(other) == meant for other, _ in _settings(program)):
            continue  # Both spellings are set, to suit several versions.
        text = program.text(target).removesuffix(name) + (meant or "")
        rename = Candidate(
            f"Rename it to `{meant}`.", Editor(program).replace(target, text), safe=meant == "eval_strategy"
        )
        yield Problem(
            f"{signature.name} never reads `{name}`, so this line has no effect.",
            program.site(target),
            advice=f"Set `{meant}` instead." if meant else f"Pass `{name}` to the Trainer instead.",
            severity="warning",
            subject=name,
            evidence={"installed": libraries.installed(signature.library)},
            candidates=[rename] if meant else [],
        )


def _effect(case: Case) -> Effect:
    runs = case.evidence.runs
    return Effect(any(run.trainer and run.backward_passes for run in runs), {"schedule": describe_schedules(runs)})


RULE = Rule("setup-ignored-attribute", __doc__, check, _effect, hides=("eval-",))
