"""
The job names a device that the target does not have.

## What is detected
`cuda` on a Mac or a CPU, `mps` on a GPU, a GPU's number beyond `--devices`, a `device_map` that names nothing, and on a
Mac a float64 tensor or an 8-bit optimizer of bitsandbytes. With no `--device`, the target is this machine's
accelerator, and if it has none, no device is judged.

## Why it hurts
The job stops at that line, often with "Torch not compiled with CUDA enabled".

## Example
```python
model.to("cuda")  # bad on a Mac
model.to("mps")  # good
```

## Fix safety
Unsafe, since the job may be meant for another machine.
"""

import ast
import difflib
from collections.abc import Iterator

from diagnose.fixes.editor import Editor, together
from diagnose.jobs.program import last_name, string_value
from diagnose.jobs.source import Edit
from diagnose.probe import Candidate, Case, Problem, Rule
from diagnose.records.evidence import Objection

from ..source_code import string_literals
from .objections import accepted, by_setting, explains_crash, objections

_KINDS = ("cuda", "mps", "xpu")


def _to_target(case: Case, found: list[Objection], kind: str) -> list[Edit]:
    """At each refused call, and wherever its arguments are defined."""
    program, editor, edits = case.program, Editor(case.program), []
    calls = dict.fromkeys(call for each in found for call in program.calls_at(each.site))
    given = (program.origin(node) for call in calls for node in ast.walk(call) if isinstance(node, ast.expr))
    for node in dict.fromkeys(part for each in given for part in ast.walk(each)):
        if isinstance(node, ast.Constant) and (string_value(node) or "").partition(":")[0] == found[0].setting:
            edits += editor.replace(node, editor.quote(kind, node))
    for call in calls:
        if last_name(call) == "cuda" and isinstance(call.func, ast.Attribute):
            source = program.source(call)
            start = program.span(call.func)[1] - len("cuda")
            edits.append(Edit(str(source.path), start, program.span(call)[1], f"to({editor.quote(kind, call)})"))
    return edits


def _candidates(case: Case, found: list[Objection]) -> Iterator[Candidate]:
    first, editor = found[0], Editor(case.program)
    if first.setting in _KINDS and case.target:
        yield Candidate(f"Use `{case.target.kind}`.", _to_target(case, found, case.target.kind))
    for meant in difflib.get_close_matches(first.value.lower(), first.choices, n=1):
        edits = (editor.replace(node, editor.quote(meant, node)) for node in string_literals(case.program, first.value))
        yield Candidate(f"Use `{meant}`.", together(*edits))


def check(case: Case) -> Iterator[Problem]:
    for name, found in by_setting(objections(case, "device")).items():
        yield Problem(
            f"The job stops with {found[0].message}.",
            found[0].site,
            advice="Change this line, or name the device that you train on with --device.",
            subject=name,
            candidates=list(_candidates(case, found)),
            explains_crash=explains_crash(case, found[0]),
        )


RULE = Rule("setup-wrong-device", __doc__, check, accepted("device"), hides=("setup-", "device-"))
