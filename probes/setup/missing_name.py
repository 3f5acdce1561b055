"""
The installed library has no such import, method or attribute.

## What is detected
From the source: imports that a library is known to have dropped, if the installed version lacks them. In the
rehearsal: any import or attribute that torch or a Hugging Face library does not have.

## Why it hurts
The job stops at that line, which may come after training and before saving.

## Example
```python
from transformers import AdamW  # bad
from torch.optim import AdamW  # good
```

## Fix safety
Safe for an unused import and for a known rename. A replacement with other defaults, or a guess, is unsafe.
"""

import ast
import re
from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.fixes.lazy_code import EAGER_CLASSES, LAZY_TEXT, replace_eager_class
from diagnose.jobs import libraries
from diagnose.jobs.history import GONE_IMPORTS, MOVED_IMPORTS, RENAMED_ARGUMENTS, RENAMED_ATTRIBUTES, RENAMED_METHODS
from diagnose.jobs.program import Program, last_name
from diagnose.probe import Candidate, Case, Problem, Rule

from .calls import crash_mentions, gets_past_setup, is_guarded, severity

_LIBRARIES = (*libraries.LIBRARIES, "torch", "huggingface_hub", "evaluate", "tokenizers")


def _imports(program: Program) -> Iterator[tuple[ast.alias, str]]:
    for statement in program.nodes(ast.ImportFrom):
        yield from ((alias, f"{statement.module}.{alias.name}") for alias in statement.names)


def _import_fixes(program: Program, alias: ast.alias, qualified: str) -> list[Candidate]:
    editor, statement = Editor(program), program.statement(alias)
    if not program.uses(alias) and not alias.asname:
        return [Candidate("Remove the unused import.", editor.remove_alias(alias), safe=True)]
    if alias.name in EAGER_CLASSES:
        return [Candidate(LAZY_TEXT, replace_eager_class(program, alias), safe=EAGER_CLASSES[alias.name][1])]
    if qualified not in MOVED_IMPORTS or not isinstance(statement, ast.ImportFrom):
        return []
    module = MOVED_IMPORTS[qualified][0]
    line = f"from {module} import {program.text(alias)}"
    alone = len(statement.names) == 1
    edits = editor.replace(statement, line) if alone else editor.remove_alias(alias) + editor.insert_after(alias, line)
    return [Candidate(f"Import it from {module}.", edits)]


def _attribute_fixes(case: Case, name: str, similar: list[str]) -> list[Candidate]:
    program, editor, crash = case.program, Editor(case.program), case.evidence.crash
    uses = [each for each in program.nodes(ast.Attribute) if each.attr == name and isinstance(each.ctx, ast.Load)]
    if name in RENAMED_METHODS:
        calls = [use for use in uses if isinstance(program.parent(use), ast.Call)]
        edits = [edit for use in calls for edit in editor.replace(use, program.text(use.value))]
        return [Candidate("Call the tokenizer itself.", edits, safe=True)]
    known = next((names[name] for names in (*RENAMED_ARGUMENTS.values(), RENAMED_ATTRIBUTES) if name in names), None)
    here = [use for use in uses if crash and crash.site and crash.site.line in (use.lineno, use.end_lineno)]
    return [
        Candidate(
            f"Use `{other}`.",
            [edit for use in here for edit in editor.replace(use, program.text(use).removesuffix(name) + other)],
            safe=other == known,
        )
        for other in ([known] if known else similar[:1])
    ]


def check(case: Case) -> Iterator[Problem]:
    program, crash = case.program, case.evidence.crash
    found = re.search(r"cannot import name '(\w+)'|has no attribute '?(\w+)", crash.message) if crash else None
    missing = (found[1] or found[2]) if found and crash and crash.library in _LIBRARIES else None
    for alias, qualified in _imports(program):
        known = qualified in GONE_IMPORTS and libraries.is_missing(qualified) and not is_guarded(program, alias)
        if known or (found and found[1] and alias.name == missing):
            library = qualified.partition(".")[0]
            advice = GONE_IMPORTS.get(qualified) or f"install the version of {library} that the job was written for"
            yield Problem(
                f"{libraries.installed(library)} has no `{alias.name}`.",
                program.site(alias),
                advice=f"{advice[0].upper()}{advice[1:]}.",
                severity=severity(case),
                subject=alias.name,
                candidates=_import_fixes(program, alias, qualified),
                explains_crash=crash_mentions(case, alias.name),
            )
    written = missing and any(last_name(each) == missing for each in program.nodes(ast.Attribute))
    if crash and missing and written:
        close = f" The closest is `{crash.similar_names[0]}`." if crash.similar_names else ""
        yield Problem(
            f"In {libraries.installed(crash.library or '')}, {crash.message.rstrip('.')}.",
            crash.site,
            advice=f"Replace `{missing}`, or install the version that the job was written for.{close}",
            subject=missing,
            candidates=_attribute_fixes(case, missing, crash.similar_names),
            explains_crash=True,
        )


RULE = Rule("setup-missing-name", __doc__, check, gets_past_setup)
