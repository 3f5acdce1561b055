"""Reads the job's code for resuming, to decide whether a rehearsal of a restart is worth its time."""

import ast

from diagnose.jobs.program import Program, last_name, string_value
from diagnose.probe import Case
from diagnose.records.checkpoints import Part, Restart

from ..source_code import all_loops, is_switched_off, loop_header
from .save_code import is_seen


def _loads(program: Program) -> list[ast.Call]:
    return [call for call in program.nodes(ast.Call) if program.qualified(call.func) == "torch.load"]


def read_keys(program: Program) -> list[ast.Constant]:
    """The keys that the job looks up in the result of `torch.load`."""
    loads = _loads(program)
    return [
        node.slice
        for node in program.nodes(ast.Subscript)
        if isinstance(node.slice, ast.Constant) and string_value(node.slice) and program.resolve(node.value) in loads
    ]


def saved_parts(case: Case) -> dict[Part, str | None]:
    saves = [save for save in case.evidence.checkpoints.saves if save.by_job and save.step and not save.by_trainer]
    return {part: key for save in saves for part, key in save.parts.items()}


def early_calls(case: Case, *names: str) -> list[ast.Call]:
    """The calls with these names that may come before the training."""
    program, late = case.program, set(case.evidence.checkpoints.late_loads)
    return [call for call in program.nodes(ast.Call) if last_name(call) in names and not is_seen(program, call, late)]


def starts_a_loop(program: Program, key: str | None) -> bool:
    """Whether a variable is given what the checkpoint has under this key, and a loop's range depends on it."""
    assigned = [
        program.statement(each)
        for each in program.nodes(ast.Constant)
        if key and each.value == key and not isinstance(program.parent(each), ast.Dict)
    ]
    values = [each for each in assigned if isinstance(each, ast.Assign | ast.Return)]
    names = {last_name(node) for each in values for target in getattr(each, "targets", ()) for node in ast.walk(target)}
    in_headers = {last_name(node) for loop in all_loops(program) for node in ast.walk(loop_header(loop))} - {""}
    return bool(names & in_headers) or any(isinstance(each, ast.Return) for each in values)


def may_resume_badly(case: Case) -> bool:
    """Code that restores each part, under the keys that were saved, is not rehearsed again."""
    program, record, parts = case.program, case.evidence.checkpoints, saved_parts(case)
    loads = [call for call in early_calls(case, "load") if call in _loads(program)]
    restores_all = bool(early_calls(case, "load_state"))  # As accelerate does, with all that it was given.
    if not (case.evidence.finished and parts.keys() & {"optimizer", "step"} and (loads or restores_all)):
        return False
    if not set(record.live_parts) <= parts.keys() or record.idle_optimizers:
        return True
    if restores_all:
        return False
    saved_keys = {key for save in record.saves for key in save.keys}
    is_refused = any(save.foreign_types for save in record.saves) and not all(
        is_switched_off(program, call, "weights_only") for call in loads
    )
    return (
        is_refused
        or len(early_calls(case, "load_state_dict")) < len(record.live_parts)
        or any(key.value not in saved_keys for key in read_keys(program))
        or ("step" in parts and not any(starts_a_loop(program, key) for key in saved_keys))
    )


def resumed_restart(case: Case) -> Restart | None:
    """The rehearsed restart, if it loaded a checkpoint and went on to a step."""
    restart = case.restarted.checkpoints.restart if case.restarted else None
    return restart if restart and restart.load and restart.reached_step else None
