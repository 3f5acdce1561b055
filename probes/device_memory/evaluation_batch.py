"""
A batch of evaluation or generation does not fit on the device.

## What is detected
A trace of the worst evaluation batch goes beyond the device's memory. Generation is taken to its length limit, with
its cache and all of its beams. Since a real model may stop earlier, that is a warning. The completions that GRPO and
RLOO generate to learn from count too.

## Why it hurts
The job trains, and fails at its first evaluation.

## Fix safety
A smaller batch is safe. Generating fewer tokens or sequences is unsafe.
"""

import ast
from collections.abc import Iterator

from diagnose.probe import Candidate, Case, Problem, Rule
from diagnose.records.sizes import format_size

from ..source_code import call_at
from .job_code import JobCode
from .loads import Load, everything_fits, overloaded
from .savings import by_category
from .search import Search


def _generating_less(load: Load, code: JobCode) -> Iterator[Candidate]:
    call = call_at(code.program, load.section.generation.site, "generate") if load.section.generation else None
    for name in ("num_return_sequences", "num_beams", "max_new_tokens", "max_length"):
        given = code.program.argument(call, name)
        value = code.program.origin(given) if given else None
        if isinstance(value, ast.Constant) and isinstance(value.value, int):
            parts = (part for part in (2, 4, 8, 16) if part <= value.value)
            if part := next((part for part in parts if load.fits(load.shape, by_category({"cache": 1 / part}))), None):
                fewer = value.value // part
                yield Candidate(f"Lower `{name}` to {fewer}.", code.editor.set_keyword(call, name, fewer))


def check(case: Case) -> Iterator[Problem]:
    for load in overloaded(case, "evaluation batch"):
        code, generation = JobCode(case, load.section), load.section.generation
        search, doing = Search(load, code), f"Evaluating {load.shape}"
        if generation:
            doing = f"Generating up to {generation.limit:,} tokens in {generation.rows} sequences at once"
        found = search.candidates()
        yield Problem(
            f"{doing} needs {format_size(load.peak.allocated)}, {load.against_limit()}.",
            code.batch_site(),
            advice=search.advice("Fewer beams and a lower length limit also save memory." if generation else ""),
            severity="warning" if generation else load.severity,
            subject=load.subject,
            evidence=load.figures(),
            candidates=sorted([*_generating_less(load, code), *found], key=lambda each: not each.safe),
            effect=load.effect(),
        )


RULE = Rule("device-evaluation-batch", __doc__, check, everything_fits, hides=("device-",), ranked=True)
