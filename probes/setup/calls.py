"""Matches the job's calls with the signatures of the installed libraries."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from diagnose.jobs import libraries
from diagnose.jobs.history import RENAMED_ARGUMENTS
from diagnose.jobs.libraries import Signature
from diagnose.jobs.program import Argument, Program
from diagnose.probe import Case, Effect
from diagnose.records.result import Severity

_ASKS_THE_LIBRARY = re.compile(r"version|hasattr|signature|__dataclass_fields__|fields\(|_available|find_spec", re.I)
_WORTH_READING = ("Arguments", "Config", "Trainer", "Callback", "Accelerator")


@dataclass(frozen=True)
class Rejected:
    """A keyword that the called class does not take."""

    call: ast.Call
    signature: Signature
    argument: Argument


def class_signature(program: Program, node: ast.expr, hops: int = 0) -> Signature | None:
    """The signature of a library class, or of the user's subclass of one."""
    definition = program.definition(node)
    if isinstance(definition, ast.ClassDef):
        own = libraries.own_parameters(definition)
        base = (
            class_signature(program, definition.bases[0], hops + 1) if len(definition.bases) == 1 and hops < 8 else None
        )
        if own is None or base is None:
            return None
        names, takes_more = own
        parameters = frozenset(names) | (base.parameters if takes_more else frozenset())
        return replace(base, name=definition.name, parameters=parameters, lineage=(definition.name, *base.lineage))
    qualified = program.qualified(node) or ""
    if qualified.startswith("trl.") and _imports_unsloth(program):  # It replaces them with classes that take more.
        return None
    readable = qualified.endswith(_WORTH_READING) or ".DataCollator" in qualified
    return libraries.signature(qualified) if readable else None


def _imports_unsloth(program: Program) -> bool:
    return "unsloth" in program.job.imports


def is_guarded(program: Program, node: ast.AST) -> bool:
    """Code that copes with several library versions is left to the rehearsal."""
    for outer in program.ancestors(node):
        if isinstance(outer, ast.Try) and outer.handlers:
            return True
        if isinstance(outer, ast.If | ast.IfExp):
            names = [each for each in ast.walk(outer.test) if isinstance(each, ast.Name)]
            if any(_ASKS_THE_LIBRARY.search(program.text(program.resolve(each))) for each in (outer.test, *names)):
                return True
    return False


def crash_mentions(case: Case, name: str) -> bool:
    crash = case.evidence.crash
    return (
        crash is not None
        and crash.error_type != "NameError"
        and re.search(rf"['` ]{re.escape(name)}\b", crash.message) is not None
    )


def rejected_arguments(case: Case) -> Iterator[Rejected]:
    program = case.program
    for call in program.nodes(ast.Call):
        signature = class_signature(program, call.func) if call.keywords else None
        for argument in program.keywords(call).values() if signature else ():
            if signature and argument.name not in signature.parameters:
                guarded = is_guarded(program, call) or is_guarded(program, argument.key)
                if not guarded or crash_mentions(case, argument.name):
                    yield Rejected(call, signature, argument)


def new_name(signature: Signature, name: str) -> str | None:
    renamed = (RENAMED_ARGUMENTS.get(ancestor, {}).get(name) for ancestor in signature.lineage)
    return next((each for each in renamed if each in signature.parameters), None)


def severity(case: Case) -> Severity:
    """If the rehearsal reached the end, the faulty line does not run with these arguments."""
    return "note" if case.evidence.finished else "error"


def subject(program: Program, call: ast.Call, name: str) -> str:
    """Tells apart the calls of one class in a way that edits leave alone."""
    callee = program.callee(call)
    return f"{callee}#{sorted(program.calls(callee), key=program.span).index(call)}.{name}"


def gets_past_setup(case: Case) -> Effect:
    evidence = case.evidence
    outcome = "runs to the end" if evidence.finished else evidence.stop.headline[:120] if evidence.stop else "not run"
    return Effect(
        evidence.finished or (evidence.stop is not None and evidence.stop.kind not in ("timeout", "memory")),
        {"job": outcome},
    )
