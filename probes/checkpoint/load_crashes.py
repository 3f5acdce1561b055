"""
The job cannot read its own checkpoint.

## What is detected
`torch.load` refuses a file that the job saved, since it holds more than tensors and plain values. Or the job is
interrupted after a save and started again, and its code for resuming asks for a key or a state that is not there.

## Why it hurts
It shows only once the training is over, or after an interruption, when the checkpoint is needed.

## Example
```python
torch.save({"model": model.state_dict(), "args": args}, "last.pt")
torch.load("last.pt")  # bad: an argparse.Namespace is refused
```

## Fix safety
Unsafe: `weights_only=False` runs whatever code the file holds, so it is only for files of your own. The closest key is
a guess.
"""

import ast
import difflib
from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.jobs.program import Program
from diagnose.probe import Candidate, Case, Effect, Problem, Rule
from diagnose.records.evidence import Evidence, Site

from ..source_code import call_at
from ..wording import listed_as_code
from .resume_code import read_keys


def _refused(program: Program, evidence: Evidence, is_crash: bool) -> Iterator[Problem]:
    crash, record = evidence.crash, evidence.checkpoints
    types = sorted({name for save in record.saves if save.is_read_back for name in save.foreign_types})
    if crash and crash.error_type == "UnpicklingError" and crash.site == record.refused_load and types:
        edits = Editor(program).set_keyword(call_at(program, crash.site, "load"), "weights_only", False)
        yield Problem(
            f"`torch.load` refuses the job's own checkpoint, which holds {listed_as_code(types)}.",
            crash.site,
            advice="Save only tensors and plain values, or pass `weights_only=False`.",
            subject="refused",
            evidence={"types": types},
            candidates=[Candidate("Let `torch.load` read any object.", edits)],
            explains_crash=is_crash,
        )


def _wrong_key(program: Program, evidence: Evidence, site: Site) -> Iterator[Problem]:
    editor = Editor(program)
    saved = list(dict.fromkeys(key for save in evidence.checkpoints.saves if save.is_read_back for key in save.keys))
    absent = [key for key in read_keys(program) if key.value not in saved]
    if not saved or not (asked := next((key for key in absent if program.site(key) == site), None)):
        return

    def closest(key: ast.Constant) -> list[str]:
        name = str(key.value)
        return [each for each in saved if each in name or name in each] or difflib.get_close_matches(name, saved)

    edits = [
        edit for key in absent for name in closest(key)[:1] for edit in editor.replace(key, editor.quote(name, key))
    ]
    yield Problem(
        f"On resuming, this asks for `{asked.value!s}`, and the checkpoint has {listed_as_code(saved, 6)}.",
        site,
        advice="Save and load under the same keys.",
        subject="key",
        evidence={"saved_keys": saved},
        candidates=[Candidate("Read the keys that are saved.", edits)],
    )


def check(case: Case) -> Iterator[Problem]:
    yield from _refused(case.program, case.evidence, is_crash=True)
    again = case.restarted
    if again and again.checkpoints.restart and again.checkpoints.restart.load and again.crash and again.crash.site:
        yield from _refused(case.program, again, is_crash=False)
        if again.crash.error_type == "KeyError":
            yield from _wrong_key(case.program, again, again.crash.site)


def _effect(case: Case) -> Effect:
    evidence = case.restarted or case.evidence
    loads = evidence.crash is None and any(save.is_read_back for save in evidence.checkpoints.saves)
    return Effect(loads, {"reads_its_checkpoint": loads})


RULE = Rule("checkpoint-load-crashes", __doc__, check, _effect, hides=("checkpoint-",))
