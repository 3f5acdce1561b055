"""
An allocator's environment variable is set after the allocator has read it.

## What is detected
A watermark ratio or `PYTORCH_CUDA_ALLOC_CONF` gets a new value once a tensor is on the device. Setting one after
`import torch` is early enough.

## Why it hurts
It has no effect, and nothing says so.

## Fix safety
Safe: the statement moves up to the imports.
"""

import ast
from collections.abc import Iterator

from diagnose.fixes.editor import together
from diagnose.jobs.source import Edit
from diagnose.memory.device.limits import in_force
from diagnose.memory.device.trace import Setting, Trace
from diagnose.probe import Candidate, Case, Effect, Problem, Rule

from .setting_code import SettingCode, setting_code


def _ignored(trace: Trace) -> list[Setting]:
    own = [
        each
        for each in trace.settings
        if each.late and each.site and ("MPS" in each.name) == (trace.target.kind == "mps")
    ]
    return [each for each in own if getattr(in_force(trace, each.name), "value", None) != each.value]


def _moved_up(code: SettingCode) -> list[Edit]:
    program = code.editor.program
    body = program.source(code.statement).tree.body
    imports = [each for each in body if isinstance(each, ast.Import | ast.ImportFrom)]
    own = next((each for each in imports if any(alias.name in ("os", "environ") for alias in each.names)), None)
    if own is None or not isinstance(code.value, ast.Constant):
        return []
    text = program.text(code.statement)
    if body.index(own) == imports.index(own) + body.index(imports[0]):  # It is among the leading imports.
        return together(code.editor.insert_after(own, text), code.removed())
    return together(code.editor.insert_before(imports[0], f"{program.text(own)}\n{text}"), code.removed())


def check(case: Case) -> Iterator[Problem]:
    trace = case.trace
    if trace is None or trace.target.kind == "cpu":
        return
    codes = [code for setting in _ignored(trace) if (code := setting_code(case.program, setting))]
    for setting in _ignored(trace):
        where = f" at {case.program.job.describe(trace.first_use)}" if trace.first_use else ""
        yield Problem(
            f"{setting.name} is set too late to have an effect. The allocator read it for the first tensor{where}.",
            setting.site,
            advice="Set it at the top of the script, or in the shell.",
            severity="warning",
            subject=setting.name,
            # The two watermarks are valid only together.
            candidates=[Candidate("Set it before the first tensor.", together(*map(_moved_up, codes)), safe=True)],
        )


def _effect(case: Case) -> Effect:
    trace = case.trace
    early = [f"{each.name}={each.value}" for each in trace.settings if not each.late] if trace else []
    return Effect(bool(trace and trace.first_use and early and not _ignored(trace)), {"in_force": early})


RULE = Rule("device-setting-too-late", __doc__, check, _effect, hides=("device-watermark-invalid",))
