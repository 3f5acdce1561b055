"""Edits that make a model take less RAM. The search among batches and savings is the one that devices get."""

from collections.abc import Iterator
from dataclasses import replace

from diagnose.fixes.editor import Editor, together
from diagnose.jobs.libraries import installed
from diagnose.probe import Candidate

from ..device_memory.job_code import JobCode
from ..device_memory.loads import Load, loads
from ..device_memory.search import Search
from .overloads import Overload

_WITHOUT_BFLOAT16 = (7, 5)  # A search for such a device halves weights to float16.
_HALVES = ("bfloat16", "float16")


def search_candidates(step: tuple[Load, JobCode] | None) -> list[Candidate]:
    return [each for each in Search(*step).candidates() if each.edits] if step else []


def lighter_steps(overload: Overload) -> Iterator[Candidate]:
    """First the fixes with which all weights stay in RAM, and then those that leave them in the checkpoint."""
    if not overload.runs_in_ram:
        return
    resident, checkpoint = search_candidates(overload.step), overload.checkpoint
    yield from resident
    if resident or checkpoint is None or overload.is_on_mac:
        return
    stored = checkpoint.stored_dtype
    mapped = checkpoint.size if stored == checkpoint.dtype else 0
    if checkpoint.dtype == "float32" and stored in _HALVES:
        mapped = checkpoint.size // 2
    if mapped:
        target = {"capability": _WITHOUT_BFLOAT16} if stored == "float16" else {}
        yield from search_candidates(overload.within(overload.room + mapped, **target))


def _built_on_gpu(overload: Overload) -> Iterator[Candidate]:
    program = overload.case.program
    for call in program.calls_at(overload.forecast.runs[0].model_site)[:1]:
        editor, statement = Editor(program), program.statement(call)
        device, imports = editor.imported("torch", "device", call)
        enclosed = editor.enclose(statement, f"with {device}({editor.quote('cuda', call)}):")
        yield Candidate(
            "Build the model on the GPU, which draws other random weights.", enclosed and imports + enclosed
        )


def lighter_loading(overload: Overload) -> Iterator[Candidate]:
    """For a model that does not fit while it is loaded, most often on its way to a GPU."""
    trace, checkpoint = overload.forecast.study.trace, overload.checkpoint
    if trace is None or overload.share.phase != "loading":
        return
    case = replace(overload.case, trace=trace)
    load = max(loads(case), key=lambda each: each.peak.allocated, default=None)
    if load is None:
        return
    code = JobCode(case, load.section)
    is_sharded = trace.ranks is not None and trace.ranks.sharding.method != "ddp"
    if checkpoint is None:
        if overload.is_on_cuda and not trace.ranks and load.cause != "model":
            yield from _built_on_gpu(overload)
        return
    # Before version 5, "cuda" is the same GPU for every rank.
    is_own_gpu = overload.forecast.processes == 1 or not installed("transformers").startswith("transformers 4.")
    may_place = overload.is_on_cuda and is_own_gpu and not is_sharded
    direct = code.editor.set_keyword(code.loading, "device_map", "cuda") if may_place else []
    if load.cause == "model":  # The GPU has no room for it as it is.
        for each in search_candidates((load, code)):
            if direct:
                yield Candidate(
                    f"{each.summary[:-1]}; load it straight onto the GPU.", together(list(each.edits), direct)
                )
            if not direct or case.program.job.recipe:  # A config has no key for a device map.
                yield each
        return
    yield Candidate("Load the weights straight onto the GPU.", direct, safe=True)
    if checkpoint.stored_dtype in _HALVES and checkpoint.stored_dtype != checkpoint.dtype:
        summary = f"Load the weights in {checkpoint.stored_dtype}, as they are stored."
        yield Candidate(summary, code.set_dtype(checkpoint.stored_dtype))
