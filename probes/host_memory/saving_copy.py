"""
Saving a model from its device takes more RAM than there is.

## What is detected
safetensors copies all the weights of one file to RAM before it writes any, and transformers 5 puts up to 50 GB into a
file. That copy is added to the job's data and imports, for `save_pretrained` and for a Trainer's checkpoints.

## Why it hurts
The job is killed when its training is done, and before anything is saved.

## Example
```python
model.save_pretrained("out")  # bad
model.save_pretrained("out", max_shard_size="2GB")  # good
```

## Fix safety
Safe: the same weights are written to several files. A Trainer has no such setting, so it gets only advice.
"""

from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.probe import Candidate, Case, Problem, Rule
from diagnose.records.sizes import format_size

from ..source_code import call_at
from .outlook import HIDES, everything_fits
from .overloads import overload_of

_SHARD_SHARE = 0.25  # Of the room.
_LARGEST_SHARD = 2000  # Megabytes.


def check(case: Case) -> Iterator[Problem]:
    if overload := overload_of(case, "saving"):
        site, copy = overload.stretch.site, overload.stretch.model.saving
        call = call_at(case.program, site, "save_pretrained")
        room = overload.room - (overload.share.total - copy)
        shard = f"{max(min(int(room * _SHARD_SHARE / 1e7) * 10, _LARGEST_SHARD), 10)}MB"
        edits = Editor(case.program).set_keyword(call, "max_shard_size", shard)
        yield Problem(
            f"Saving the model copies {format_size(copy)} to RAM at once. The job needs {overload.against_limit()}.",
            site,
            advice="Train adapters, which are saved alone. Or save with `save_pretrained(..., max_shard_size=...)`, in "
            "place of a Trainer's own checkpoints.",
            severity=overload.severity,
            candidates=[Candidate(f"Save it in files of {shard}.", edits, safe=True)],
            effect=overload.effect(),
        )


RULE = Rule("host-saving-copy", __doc__, check, everything_fits, hides=HIDES)
