"""
A quantized model is trained without adapters, or cast.

## What is detected
What the installed transformers refuses for a quantized model: a Trainer without adapters or with a method that cannot
train, and `.half()`, `.float()` or `.to(dtype)`.

## Why it hurts
The job stops, after the weights have been downloaded and packed.

## Example
```python
model = AutoModelForCausalLM.from_pretrained(name, quantization_config=four_bits)
Trainer(model, args)  # bad
Trainer(get_peft_model(model, LoraConfig()), args)  # good
```

## Fix safety
Adding LoRA adapters is unsafe. Leaving out a cast is safe.
"""

import ast
from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.jobs.program import Program
from diagnose.jobs.source import Edit
from diagnose.probe import Candidate, Case, Problem, Rule
from diagnose.records.evidence import Objection

from ..source_code import call_at
from .objections import accepted, by_setting, explains_crash, objections
from .typed_code import training_code


def _without_cast(program: Program, objection: Objection) -> list[Edit]:
    call = call_at(program, objection.site, objection.setting)
    if call is None or not isinstance(call.func, ast.Attribute):
        return []
    editor, model, statement = Editor(program), program.text(call.func.value), program.statement(call)
    is_all = isinstance(statement, ast.Expr) or (
        isinstance(statement, ast.Assign) and program.text(statement.targets[0]) == model
    )
    return (
        editor.remove_statement(statement)
        if is_all and statement is program.parent(call)
        else editor.replace(call, model)
    )


def check(case: Case) -> Iterator[Problem]:
    for name, (objection, *_) in by_setting(objections(case, "quantized")).items():
        if name == "Trainer":
            code = training_code(case)
            advice = "Train adapters on the quantized model, or load it whole."
            candidate = Candidate("Train LoRA adapters, which needs peft.", code.add_lora() if code else [])
        else:
            advice = "Leave the cast out, and give the type to `from_pretrained`."
            candidate = Candidate("Leave the cast out.", _without_cast(case.program, objection), safe=True)
        yield Problem(
            f"The quantized model is refused: {objection.message}",
            objection.site,
            advice=advice,
            subject=name,
            candidates=[candidate],
            explains_crash=explains_crash(case, objection),
        )


RULE = Rule("setup-quantized-model", __doc__, check, accepted("quantized"), hides=("setup-",))
