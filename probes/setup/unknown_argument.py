"""
The installed library does not take this argument.

## What is detected
A keyword that is not in the signature of the installed class, because it was renamed, removed or misspelt.
Signatures are read from the library's source. Keywords are followed through dicts and `**`. Code that tests the
library's version, or catches the error, is left to the rehearsal.

## Why it hurts
The call raises a TypeError, often after the model and data have loaded, and names only one argument at a time.

## Example
```python
TrainingArguments("out", evaluation_strategy="epoch")  # bad
TrainingArguments("out", eval_strategy="epoch")  # good
```

## Fix safety
Safe for a known rename, and for removing an argument that has no effect on training. A guess at a misspelling is
unsafe.
"""

import ast
import difflib
import re
from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.fixes.trainer_code import argument_file, set_in_file, site_in_file
from diagnose.jobs.config_file import REMOVED
from diagnose.jobs.history import DROPPED_ARGUMENTS, FLAGS_TURNED_VALUES, RENAMED_ARGUMENTS
from diagnose.jobs.libraries import installed
from diagnose.jobs.origins import InCommand, Origins
from diagnose.jobs.program import Argument, Program
from diagnose.probe import Candidate, Case, Problem, Rule
from diagnose.records.evidence import Site

from ..source_code import ends_with_plain_parameter
from .calls import Rejected, crash_mentions, gets_past_setup, new_name, rejected_arguments, severity, subject
from .misplaced_argument import rightful_owner


def _remedy(program: Program, rejected: Rejected) -> tuple[str, Candidate | None]:
    editor, argument, signature = Editor(program), rejected.argument, rejected.signature
    given, name = program.keywords(rejected.call), argument.name
    removal = Candidate(f"Remove `{name}`.", editor.remove(argument), safe=True)
    if renamed := new_name(signature, name):
        rename = Candidate(f"Rename it to `{renamed}`.", editor.rename(argument, renamed), safe=True)
        # Where both names are given, their values may differ, so dropping the old one is unsafe.
        return f"it is now `{renamed}`", Candidate(removal.summary, removal.edits) if renamed in given else rename
    if name in FLAGS_TURNED_VALUES and FLAGS_TURNED_VALUES[name][0] in signature.parameters:
        successor, value = FLAGS_TURNED_VALUES[name]
        flag = program.resolve(argument.value)
        literal = editor.literal(value, argument.key)
        edits = editor.rename(argument, successor) + editor.replace(argument.value, literal)
        change = Candidate(f"Use `{successor}={literal}`.", edits if successor not in given else [], safe=True)
        remedy = f"it is now `{successor}={literal}`"
        if not isinstance(flag, ast.Constant):
            return remedy, None
        return remedy, change if flag.value else removal
    if name in DROPPED_ARGUMENTS:
        return DROPPED_ARGUMENTS[name], removal
    if close := difflib.get_close_matches(name, signature.parameters - given.keys(), n=1, cutoff=0.75):
        guess = Candidate(f"Rename it to `{close[0]}`.", editor.rename(argument, close[0]))
        return f"the closest is `{close[0]}`", guess
    return "nothing replaces it", None


def check(case: Case) -> Iterator[Problem]:
    explained = False
    for rejected in rejected_arguments(case):
        name, signature = rejected.argument.name, rejected.signature
        explained |= crash_mentions(case, name)
        if rightful_owner(case.program, rejected):
            continue
        remedy, candidate = _remedy(case.program, rejected)
        yield Problem(
            f"{signature.name} has no argument `{name}`: {remedy}.",
            case.program.site(rejected.argument.key),
            advice=f"Remove or replace `{name}`, or install the {signature.library} that the job was written for.",
            severity=severity(case),
            subject=subject(case.program, rejected.call, name),
            evidence={"installed": installed(signature.library)},
            candidates=[candidate] if candidate else [],
            explains_crash=crash_mentions(case, name),
        )
    if not explained:
        yield from _seen_only_when_run(case)


def _seen_only_when_run(case: Case) -> Iterator[Problem]:
    """Keywords that come from a file, the command line or a wrapper, and those of any other function."""
    program, crash = case.program, case.evidence.crash
    pattern = (
        r"([\w.]+)\(\) got an unexpected keyword argument '(\w+)'|not used by the (HfArgumentParser): \['-*([\w-]+)"
    )
    found = re.search(pattern, crash.message) if crash else None
    if crash is None or found is None or (found[1] or "").endswith("forward"):  # The batch's keys are not spelt out.
        return
    callee, name = (found[1] or found[3]).removesuffix(".__init__"), found[2] or found[4]
    renamed = next((names[name] for names in RENAMED_ARGUMENTS.values() if name in names), None)
    argument = _written(program, name, [call for site in crash.stack[::-1] for call in program.calls_at(site)])
    edits = Editor(program).rename(argument, renamed) if argument and renamed else []
    advice = f"Write `{renamed}` instead." if renamed else f"Remove or replace `{name}`."
    site = program.site(argument.key) if argument else crash.site
    candidates = [Candidate(f"Rename it to `{renamed}`.", edits, safe=True)]
    if argument is None and (outside := _outside_the_source(program, name, renamed)):
        site, candidates = outside[0] or site, outside[1]
    if name == "num_items_in_batch" and callee.endswith(("compute_loss", "training_step")):
        method = callee.rpartition(".")[2]
        own = next((each for each in program.nodes(ast.FunctionDef) if each.name == method), None)
        advice = f"Add `{name}=None` to the parameters of your `{method}`."
        if own and ends_with_plain_parameter(own):
            site = program.site(own)
            edits = Editor(program).add_parameter(own, f"{name}=None")
            candidates = [Candidate(f"Accept `{name}`, which Trainer now passes.", edits, safe=True)]
    yield Problem(
        f"{callee} has no argument `{name}`" + (f": it is now `{renamed}`." if renamed else "."),
        site,
        advice=advice,
        subject=f"{callee}.{name}",
        candidates=candidates,
        explains_crash=True,
    )


def _outside_the_source(program: Program, name: str, renamed: str | None) -> tuple[Site | None, list[Candidate]] | None:
    """For an argument on the command line, or in the file that the script reads."""
    command, file, name = program.job.command, argument_file(program), name.replace("-", "_")
    if command and name in command.settings:
        site = Origins(program).site(InCommand(command, name))
        edits = command.rename(name, renamed) if renamed else command.remove(name)
    elif file and (site := site_in_file(program, name)):
        edits = file[0].rename(name, renamed, file[1]) if renamed else set_in_file(program, {name: REMOVED})
    else:
        return None
    summary = f"Rename it to `{renamed}`." if renamed else f"Remove `{name}`."
    return site, [Candidate(summary, edits, safe=True)] * bool(renamed or name in DROPPED_ARGUMENTS)


def _written(program: Program, name: str, calls: list[ast.Call]) -> Argument | None:
    return next((found for call in calls if (found := program.keywords(call).get(name))), None)


RULE = Rule("setup-unknown-argument", __doc__, check, gets_past_setup)
