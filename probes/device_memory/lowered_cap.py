"""
A setting lowers the memory that the job may use.

## What is detected
A high watermark ratio below MPS's default of 1.7, or `set_per_process_memory_fraction`, lowers the allocator's cap.
It is a note while the job fits under that cap.

## Why it hurts
Ratios such as 1.4 or 0.9 are often set in the hope of getting more memory. They give less.

## Fix safety
Safe: it removes the setting, and is offered only where that makes the job fit.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from diagnose.fixes.editor import Editor
from diagnose.jobs.program import Program
from diagnose.jobs.source import Edit
from diagnose.memory.device.limits import FRACTION, HIGH, in_force, limits_of
from diagnose.memory.device.trace import Setting
from diagnose.probe import Candidate, Case, Effect, Problem, Rule
from diagnose.records.sizes import format_size

from ..source_code import call_at
from .loads import everything_fits, loads, overloaded
from .setting_code import environment_note, setting_code


def _removal(program: Program, setting: Setting) -> list[Edit]:
    if code := setting_code(program, setting):
        return code.removed()
    call = call_at(program, setting.site, FRACTION)
    return Editor(program).remove_statement(program.statement(call)) if call else []


def check(case: Case) -> Iterator[Problem]:
    trace = case.trace
    setting = trace and (in_force(trace, FRACTION) or in_force(trace, HIGH))
    if not trace or not setting or not loads(case):
        return
    cap, default = limits_of(trace).capacity, limits_of(replace(trace, settings=[])).capacity
    if cap >= default:
        return
    peak = max(load.peak.allocated for load in loads(case))
    is_cause = any(overloaded(case, "lowered cap"))
    outcome = f"The job needs {format_size(peak)}." if peak > cap else "The job fits under it."
    yield Problem(
        f"A ratio of {setting.value} lowers the cap from {format_size(default)} to {format_size(cap)}. {outcome}"
        f"{environment_note(setting)}",
        setting.site,
        advice="Remove the setting, unless it is meant to leave memory for other programs.",
        severity="error" if is_cause else "warning" if peak > cap and not trace.unmodelled else "note",
        candidates=[Candidate("Remove the setting.", _removal(case.program, setting) if is_cause else [], safe=True)],
    )


def _effect(case: Case) -> Effect:
    cap = limits_of(case.trace).capacity if case.trace else math.inf
    return Effect(everything_fits(case).seen, {"cap_bytes": int(cap)} if cap < math.inf else {})


RULE = Rule("device-lowered-cap", __doc__, check, _effect, hides=("device-",))
