"""
The tensors fit on the device, but the allocator's blocks around them may not.

## What is detected
The trace is replayed through a model of the target's allocator, with the job's own sequence of batch shapes. A
request is refused although the live tensors would fit, or the blocks need more than nine tenths of the device, which
is within the replay's error of the limit. It is a warning, since the replay is a simulation.

## Why it hurts
The job runs out of memory while gigabytes seem free.

## Fix safety
Safe: expandable segments on CUDA, emptying the cache on MPS, and a smaller batch with more accumulation.
"""

import ast
from collections.abc import Iterator

from diagnose.jobs.source import Edit
from diagnose.probe import Candidate, Case, Problem, Rule
from diagnose.records.sizes import format_size

from .job_code import JobCode
from .loads import Load, everything_fits, loads
from .search import Search


def _expandable_segments(code: JobCode) -> list[Edit]:
    """The setting goes after the leading imports, well before the first tensor."""
    body, editor = code.program.job.entry.tree.body, code.editor
    statements = body[1:] if ast.get_docstring(code.program.job.entry.tree) else body
    first = next((each for each in statements if not isinstance(each, ast.Import | ast.ImportFrom)), None)
    if first is None or any(setting.name.endswith("ALLOC_CONF") for setting in code.trace.settings):
        return []
    environ, imports = editor.imported("os", "environ", first)
    name = editor.quote("PYTORCH_CUDA_ALLOC_CONF", first)
    quote = name[0]
    setting = editor.insert_before(first, f"{environ}[{name}] = {quote}expandable_segments:True{quote}")
    return imports + setting if setting else []


def _trouble(load: Load) -> str:
    if load.peak.refused:
        return f"finds no gap for {format_size(load.peak.refused.requested)}"
    return f"holds {format_size(load.forecast.held)}, which is so close to that limit that the job may not fit"


def check(case: Case) -> Iterator[Problem]:
    if case.trace is None or case.trace.unmodelled or any(load.cause for load in loads(case)):
        return
    for load in loads(case):
        if load.peak.is_tight and not load.forecast.overflows(load.peak):
            code = JobCode(case, load.section)
            if case.trace.target.kind == "cuda":
                setting = Candidate("Let the allocator's segments grow.", _expandable_segments(code), safe=True)
            else:
                setting = Candidate("Empty the cache after each step.", code.empty_cache(), safe=True)
            search = Search(load, code)
            yield Problem(
                f"The tensors need {format_size(load.peak.allocated)} of {format_size(load.forecast.limits.room)}, "
                f"but the simulated allocator {_trouble(load)}.",
                code.batch_site(),
                advice=search.advice("Batches of few shapes also leave fewer gaps."),
                severity="warning",
                subject=load.subject,
                evidence=load.figures(),
                candidates=[setting, *search.candidates()],
                effect=load.effect(whole=True),
            )
            return


RULE = Rule("device-fragmentation", __doc__, check, everything_fits)
