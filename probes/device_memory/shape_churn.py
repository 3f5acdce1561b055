"""
Batches have many shapes, and MPS keeps memory for each.

## What is detected
On MPS, training batches come in more than 64 shapes, and nothing clears the graphs that are compiled for them. Only
`empty_cache` on torch 2.13 or later does. Reports put the cost of a shape anywhere from 55 KB to 43 MB, so this is a
risk rather than a prediction. It is a warning if less than 10 MiB is left for each shape once the heaps have their
usual spare room, and otherwise a note.

## Why it hurts
Memory creeps up for hours, mostly as "other allocations", until the job swaps or fails. A smaller batch does not help.

## Example
```python
DataCollatorForSeq2Seq(tokenizer)  # bad
DataCollatorForSeq2Seq(tokenizer, pad_to_multiple_of=64)  # good
```

## Fix safety
Safe: padding is masked, and emptying the cache only costs time.
"""

from collections.abc import Iterator

from diagnose.memory.device.mps import CLEARS_GRAPHS_SINCE, HEAPS_OVER_TENSORS
from diagnose.memory.device.trace import EMPTY_CACHE, Trace
from diagnose.probe import Candidate, Case, Effect, Problem, Rule
from diagnose.records.sizes import MIB, format_size

from .job_code import JobCode
from .loads import Load, loads

_MANY_SHAPES = 64
_ROOM_FOR_EACH = 10 * MIB


def _clears_graphs(trace: Trace, load: Load) -> bool:
    starts = load.section.batch_starts
    return trace.target.torch_version >= CLEARS_GRAPHS_SINCE and EMPTY_CACHE in trace.events[starts[0] : starts[-1]]


def _training(case: Case) -> list[Load]:
    return [load for load in loads(case) if load.section.kind == "training" and load.section.batch_starts]


def _candidates(code: JobCode) -> Iterator[Candidate]:
    emptying = code.empty_cache()
    also = ", and empty the cache after each step" if emptying else ""
    for multiple in (64, 128):
        if padding := code.pad_coarsely(multiple):
            yield Candidate(f"Pad to a multiple of {multiple}{also}.", padding + emptying, safe=True)
    yield Candidate("Empty the cache after each step.", emptying, safe=True)


def check(case: Case) -> Iterator[Problem]:
    if case.trace is None or case.trace.target.kind != "mps" or case.trace.target.memory is None:
        return
    for load in _training(case):
        data = load.section.data
        if data is None or data.distinct_shapes <= _MANY_SHAPES or _clears_graphs(case.trace, load):
            continue
        code, limits = JobCode(case, load.section), load.forecast.limits
        ceiling = limits.capacity if limits.capacity != float("inf") else limits.comfort
        headroom = max(int(ceiling - HEAPS_OVER_TENSORS * load.own_peak), 0)
        collator = load.section.trainer.collator if load.section.trainer else None
        yield Problem(
            f"{data.batches_seen:,} batches come in {data.distinct_shapes:,} shapes, and MPS keeps a compiled graph "
            f"for each. {f'About {format_size(headroom)}' if headroom else 'No memory'} is left for those.",
            (collator and collator.site) or code.batch_site(),
            advice="Pad to a multiple of 64, empty the cache after each step, and use torch 2.14 or later.",
            severity="warning" if headroom < _ROOM_FOR_EACH * data.distinct_shapes else "note",
            subject=load.subject,
            candidates=list(_candidates(code)),
        )


def _effect(case: Case) -> Effect:
    training = _training(case)
    shapes = max((load.section.data.distinct_shapes for load in training if load.section.data), default=0)
    clears = case.trace is not None and any(_clears_graphs(case.trace, load) for load in training)
    is_traced = bool(training) and all(load.section.complete for load in training)
    return Effect(is_traced, {"batch_shapes": shapes, "graphs_cleared": clears})


RULE = Rule("device-shape-churn", __doc__, check, _effect)
