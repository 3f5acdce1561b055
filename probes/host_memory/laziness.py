"""Combines remedies into the fixes for memory that grows with the data."""

from collections.abc import Iterator, Sequence

from diagnose.fixes.lazy_code import with_functions
from diagnose.jobs.program import Program
from diagnose.jobs.source import Edit
from diagnose.memory.host.forecast import Forecast
from diagnose.probe import Candidate
from diagnose.records.evidence import Site

from . import culprits, limits, list_loops, lists, tables, token_lists
from .rewrite import Remedy, Rewrite

# Where two would edit the same code, the earlier one does. A table is made before what is built from it.
_REMEDIES = (
    *(limits.batches, limits.shuffle_buffers, limits.caches),
    *(tables.eager_classes, tables.cached_lines, tables.json_arrays, tables.tokenizer_calls, tables.data_frames),
    *(token_lists.whole_texts, list_loops.filling_loops, lists.whole_lists, tables.built_tables),
)
_COMFORTABLE = 0.8  # Of the RAM.


def _overlap(first: Edit, second: Edit) -> bool:
    return first.file == second.file and first.start < second.end and second.start < first.end


def remedies(program: Program, stacks: Sequence[Sequence[Site]], files: Sequence[str] = ()) -> list[Remedy]:
    only_lines = bool(files) and all(".jsonl" in name or ".ndjson" in name for name in files)
    code, chosen = Rewrite(program, stacks, only_lines), list[Remedy]()
    for remedy in (remedy for find in _REMEDIES for remedy in find(code) if remedy.edits):
        if not any(_overlap(edit, other) for each in chosen for other in each.edits for edit in remedy.edits):
            chosen.append(remedy)
    return chosen


def _combined(program: Program, chosen: list[Remedy]) -> Candidate:
    edits = with_functions(program, dict.fromkeys(edit for each in chosen for edit in each.edits))
    return Candidate(" ".join(dict.fromkeys(each.summary for each in chosen)), edits, all(each.safe for each in chosen))


def candidates(program: Program, forecast: Forecast) -> Iterator[Candidate]:
    """A limit alone, then the worst line alone if that should do, and then every line that grows."""
    files = [source.name for source in forecast.runs[0].sources if source.share < 1]
    worst = culprits.at_peak(forecast)[:1]
    rest = forecast.peak(without=[*forecast.besides_data, "workers"]) - sum(each.size for each in worst)
    alone = remedies(program, [each.stack for each in worst], files)
    together = remedies(program, culprits.all_lines(forecast), files)
    if (limited := [each for each in alone if each.site]) and limited != alone:
        yield _combined(program, limited)
    if alone != together and rest < forecast.study.ram * _COMFORTABLE:
        yield _combined(program, alone)
    yield _combined(program, together)
