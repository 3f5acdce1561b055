"""
The model or the target lacks the attention kernel that the job asks for.

## What is detected
An `attn_implementation` that the installed transformers does not know or that the model's class does not support, and
flash attention on a device without it: a Mac, a CPU, or a GPU before Ampere.

## Why it hurts
The job stops while it loads the model, or in its first step.

## Example
```python
AutoModelForCausalLM.from_pretrained(name, attn_implementation="flash_attention_2")  # bad on a T4
AutoModelForCausalLM.from_pretrained(name, attn_implementation="sdpa")  # good
```

## Fix safety
Safe, since all kernels compute the same attention. It is unsafe for a job that packs its rows, where only flash
attention is sure to keep them apart.
"""

from collections.abc import Iterator

from diagnose.fixes.editor import Editor, together
from diagnose.jobs.argument_files import training_section
from diagnose.jobs.source import Edit
from diagnose.probe import Candidate, Case, Problem, Rule

from ..source_code import string_literals
from .objections import accepted, by_setting, explains_crash, objections, on_target

_NAME = "attn_implementation"


def _use(case: Case, refused: str, kernel: str) -> list[Edit]:
    program, editor = case.program, Editor(case.program)
    if program.job.command and program.on_command_line(_NAME):
        return program.job.command.set({_NAME: kernel})
    file = program.job.configs.get(program.job.argument_file or "")
    for section in (training_section(file.values) or (), ()) if file else ():
        if file and file.site(*section, _NAME):
            return file.set({_NAME: kernel}, section)
    return together(*(editor.replace(node, editor.quote(kernel, node)) for node in string_literals(program, refused)))


def check(case: Case) -> Iterator[Problem]:
    packs = any(run.trainer and run.trainer.arguments.get("packing") for run in case.evidence.runs)
    for name, (objection, *_) in by_setting(objections(case, "attention")).items():
        written = string_literals(case.program, name)
        yield Problem(
            f"The attention `{name}` is refused{on_target(case)}: {objection.message}",
            case.program.site(written[0]) if len(written) == 1 else objection.site,
            advice=f"Use `{objection.choices[0]}`.",
            subject=name,
            candidates=[
                Candidate(f"Use `{each}`.", _use(case, name, each), safe=not packs) for each in objection.choices
            ],
            explains_crash=explains_crash(case, objection),
        )


RULE = Rule("setup-refused-attention", __doc__, check, accepted("attention"), ranked=True)
