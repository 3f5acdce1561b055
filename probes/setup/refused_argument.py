"""
The target refuses a training argument.

## What is detected
The rehearsal replaces the arguments for precision, compilation, optimizers, sharding and trackers. The installed
transformers is therefore given them as they were written, and is shown the `--device`. With no device, only what every
GPU refuses is reported. A DeepSpeed config must agree with the arguments, and `torch.compile` checks its options.

## Why it hurts
The job stops at its start, on the machine that you have just rented.

## Example
```python
TrainingArguments(tf32=True)  # bad on a T4, which has no TF32
TrainingArguments(tf32=False)  # good
```

## Fix safety
Safe where it switches off what only brings speed. Another precision or optimizer is unsafe.
"""

import difflib
from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.fixes.trainer_code import TrainerCode
from diagnose.jobs.source import Edit
from diagnose.probe import Candidate, Case, Problem, Rule
from diagnose.records.evidence import Objection

from ..shared import trainer_runs
from ..source_code import call_at
from .objections import accepted, by_setting, explains_crash, objections, on_target

_FOR_SPEED = {"tf32": False, "torch_compile": False, "torch_compile_backend": None, "torch_compile_mode": None}
_PRECISIONS = ("fp16", "bf16", "fp16_full_eval", "bf16_full_eval")


class _Setting:
    """Where the job never got as far as its Trainer, the call on the line that raised is edited."""

    def __init__(self, case: Case, objection: Objection) -> None:
        program, self._name = case.program, objection.setting
        codes = [(setup, code) for _, setup, code in trainer_runs(case)]
        own = (code for setup, code in codes if objection.site in (setup.arguments_built.site, setup.built.site))
        self._code: TrainerCode | None = next(own, codes[0][1] if codes else None)
        self._editor = Editor(program)
        self._call = next(
            (each for each in program.calls_at(objection.site) if self._name in program.keywords(each)), None
        )
        if self._code:
            self.site = self._code.setting_site(self._name)
        else:
            node = program.argument(self._call, self._name)
            self.site = program.site(node) if node else objection.site

    def set(self, value: object) -> list[Edit]:
        if self._code:
            return self._code.set(**{self._name: value})
        return self._editor.set_keyword(self._call, self._name, value)


def _candidates(objection: Objection, setting: _Setting) -> Iterator[Candidate]:
    name = objection.setting
    if name in _FOR_SPEED:
        yield Candidate(f"Switch `{name}` off.", setting.set(_FOR_SPEED[name]), safe=True)
    elif name in _PRECISIONS:
        yield Candidate(f"Switch `{name}` off.", setting.set(False))
    elif objection.choices:
        meant = difflib.get_close_matches(objection.value.lower(), objection.choices, n=1, cutoff=0.7)
        if meant and meant[0] != objection.value:
            yield Candidate(f"Use `{meant[0]}`.", setting.set(meant[0]), safe=name == "report_to")
        if name == "optim":
            yield Candidate("Use torch's own AdamW.", setting.set("adamw_torch"))


def _uncompiled(case: Case, objection: Objection) -> Candidate:
    call = call_at(case.program, objection.site, "compile")
    edits = Editor(case.program).replace(call, case.program.text(call.args[0])) if call and call.args else []
    return Candidate("Leave the model uncompiled.", edits, safe=True)


def check(case: Case) -> Iterator[Problem]:
    for name, (objection, *_) in by_setting(objections(case, "argument", "compile")).items():
        setting = _Setting(case, objection) if objection.topic == "argument" else None
        yield Problem(
            f"`{name}` is refused{on_target(case)}: {objection.message}",
            setting.site if setting else objection.site,
            advice=f"Change `{name}`, or name the device that you train on with --device.",
            subject=name,
            candidates=list(_candidates(objection, setting)) if setting else [_uncompiled(case, objection)],
            explains_crash=explains_crash(case, objection),
        )


RULE = Rule(
    "setup-refused-argument", __doc__, check, accepted("argument", "compile"), hides=("setup-refused-argument",)
)
