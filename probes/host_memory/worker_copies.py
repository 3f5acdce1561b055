"""
The data fits in RAM, but the copies that DataLoader workers make of it do not.

## What is detected
The job's workers read a pass of each sample, and what they hold of their own is extrapolated to the full size.

## Why it hurts
Reading a Python object changes its reference count, so each forked worker copies the pages that it reads. Memory
creeps up through the first epoch, and the job dies hours in. A spawned worker, as on a Mac, starts with a whole copy
of the data set, and imports the script again.

## Example
```python
self.rows = [line.split() for line in file]  # bad with num_workers > 0
self.rows = load_dataset("text", data_files=path, split="train")  # good: Arrow has no reference counts
```

## Fix safety
Safe if the patched pipeline gives the same examples on the sample. Doing without workers is tried last, since it
slows loading.
"""

from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.memory.host.forecast import DATA
from diagnose.probe import Candidate, Case, Problem, Rule
from diagnose.records.sizes import format_size

from . import culprits, laziness
from .data_in_memory import ADVICE, is_caused_by_workers
from .outlook import HIDES, against_limit, effect_on, everything_fits, forecast_of, severity

_SETTINGS = ("num_workers", "dataloader_num_workers")


def _without_workers(case: Case) -> Candidate:
    editor, edits = Editor(case.program), []
    for call in case.program.calls("DataLoader", "TrainingArguments", "Seq2SeqTrainingArguments", "SFTConfig"):
        given = case.program.keywords(call)
        edits += [edit for name in _SETTINGS if name in given for edit in editor.set_keyword(call, name, 0)]
    return Candidate("Load the batches without workers, which is slower.", edits, safe=True)


def check(case: Case) -> Iterator[Problem]:
    forecast = forecast_of(case)
    if forecast is None or DATA not in forecast.causes or not is_caused_by_workers(forecast):
        return
    workers = next(part for part in forecast.at_peak(without=forecast.besides_data) if part.kind == "workers")
    held = culprits.most_kept(forecast)
    held = held if held and held.size > workers.trend.firm / 64 else None
    source = f" of the {format_size(held.size)} that this line keeps" if held else ""
    holding = f"come to hold {format_size(workers.trend.firm)} in copies{source or ' of the data'}"
    if started := forecast.in_new_interpreters(without=forecast.besides_data) // forecast.processes:
        holding = (
            f"start as new processes, and hold {format_size(started)} for the script's imports and top-level code "
            f"and {format_size(max(workers.trend.firm, 0))} in copies{source or ' of the data'}"
        )
    yield Problem(
        f"The DataLoader's workers {holding}. The job then needs about {against_limit(forecast, DATA)}.",
        held.stack[-1] if held else workers.stretch.site,
        advice=f"{ADVICE} Or use fewer workers.",
        severity=severity(forecast),
        candidates=[*laziness.candidates(case.program, forecast), _without_workers(case)],
        effect=effect_on(case, (DATA,)),
    )


RULE = Rule("host-worker-copies", __doc__, check, everything_fits, hides=HIDES, ranked=True)
