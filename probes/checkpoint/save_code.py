"""Finds the job's saves in its source, including those that the rehearsal did not see."""

import ast
import re

from diagnose.jobs.program import Program, last_name
from diagnose.probe import Case
from diagnose.records.checkpoints import Save
from diagnose.records.evidence import PeriodicBranch, Site
from diagnose.rehearsal.protocol import REVIVE

from ..source_code import call_at, receiver

_SAVES = ("save_pretrained", "save_model", "save_file", "save_state", "save_checkpoint", "save_adapter", "save_weights")
_EXPORTS = re.compile(r"export.*|log_model|save_pretrained_\w+|to_onnx|to_torchscript")
_WRITERS = re.compile(r"(torch|accelerate|safetensors)\..*save|(pickle|joblib|dill|cloudpickle)\.dump|numpy\.savez.*")
_NO_MODEL = re.compile(r"tokenizer|processor|extractor|config", re.IGNORECASE)


def is_script(case: Case) -> bool:
    """Of a config or a live Trainer, only the training is known, and not what is done after it."""
    job = case.program.job
    return job.recipe is None and REVIVE not in job.entry.text


def is_seen(program: Program, call: ast.Call, sites: set[Site]) -> bool:
    file = program.site(call).file
    return any(Site(file, line) in sites for line in (call.lineno, call.func.end_lineno or call.lineno))


def may_save_model(program: Program, call: ast.Call) -> bool:
    name, owner = last_name(call), receiver(call)
    owners_name = last_name(owner) if owner else ""
    if _NO_MODEL.search(owners_name) or (name == "save_state" and "trainer" in owners_name.lower()):
        return False
    is_method = name == "save" and re.search("model|script|trace|accelerator|fabric", owners_name, re.IGNORECASE)
    return bool(
        name in _SAVES
        or is_method
        or _EXPORTS.fullmatch(name)
        or _WRITERS.fullmatch(program.qualified(call.func) or "")
    )


def has_unseen_save(case: Case) -> bool:
    """A save may depend on a score that random weights do not reach, or use a format that is not followed."""
    program, record = case.program, case.evidence.checkpoints
    stacks = [each.stack for each in record.saves] + [each.stack for each in record.failures]
    seen = {site for stack in (*stacks, record.other_saves) for site in stack}
    return any(may_save_model(program, call) and not is_seen(program, call, seen) for call in program.nodes(ast.Call))


def _is_optional(program: Program, call: ast.Call) -> bool:
    """Whether the call depends on a setting such as `args.push_to_hub`, which the real run has as the rehearsal did."""
    tests = (each.test for each in program.ancestors(call) if isinstance(each, ast.If))
    return any(isinstance(test, ast.Attribute) and "hub" in test.attr for test in tests)


def uploads(case: Case) -> bool:
    """Whether the job uploads to the Hub. An upload that the rehearsal did not reach may depend on a score."""
    program = case.program
    calls = (call for call in program.nodes(ast.Call) if last_name(call).startswith("push_to_hub"))
    return "an upload to the Hub" in case.evidence.withheld or any(not _is_optional(program, call) for call in calls)


def saved_model(program: Program, save: Save) -> str | None:
    """How the source spells the model at a `save_pretrained`, or at a trainer's `save_model`."""
    call = call_at(program, save.site, "save_pretrained", "save_model")
    owner = receiver(call)
    if call is None or owner is None:
        return None
    return program.text(owner) + ".model" * (last_name(call) == "save_model")


def state_dict_call(program: Program, site: Site | None) -> ast.Call | None:
    """The `state_dict()` call whose result is passed to a call on this line."""
    for call in program.calls_at(site):
        given = [program.resolve(each) for each in ast.walk(call) if isinstance(each, ast.expr)]
        found = (node for each in given for node in ast.walk(each) if isinstance(node, ast.Call))
        if taken := next((each for each in found if last_name(each) == "state_dict"), None):
            return taken
    return None


def display_path(case: Case, path: str) -> str:
    return case.program.job.display_name(path)


def subject_at(case: Case, save: Save) -> str:
    """The subject of a finding about this save: its place among the lines that save."""
    return str(list(dict.fromkeys(each.site for each in case.evidence.checkpoints.saves)).index(save.site))


def trained_saves(case: Case) -> list[Save]:
    return [save for save in case.evidence.checkpoints.saves if save.holds_trained]


def branch_around(case: Case, save: Save) -> PeriodicBranch | None:
    """The `if step % interval == 0` under which this save lies."""
    for branch in case.evidence.branches:
        if any(at.file == branch.site.file and branch.site.line <= at.line <= branch.last_line for at in save.stack):
            return branch
    return None
