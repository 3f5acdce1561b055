"""
Most batches fit on the device, but the one with the longest row does not.

## What is detected
The job's loader is followed through an epoch, and its worst batch is traced. That batch goes beyond the device's
memory, while a typical one fits.

## Why it hurts
The job fails when the row comes up, perhaps hours in. A short trial does not show it.

## Example
```python
tokenizer(texts)  # bad
tokenizer(texts, truncation=True, max_length=512)  # good
```

## Fix safety
A smaller batch with more accumulation, and checkpointing, are safe, and are tried first. Truncation is unsafe, and
its fix says what share of the rows it cuts.
"""

from collections.abc import Iterator

from diagnose.probe import Case, Problem, Rule
from diagnose.records.sizes import format_size

from .job_code import JobCode
from .loads import everything_fits, overloaded
from .search import Search, describe_cut


def check(case: Case) -> Iterator[Problem]:
    for load in overloaded(case, "long rows"):
        code, data, figures = JobCode(case, load.section), load.section.data, load.figures()
        search, untruncated, length = Search(load, code), code.untruncated(), load.longest_that_fits()
        if data and data.worst.row is not None:
            figures["longest_row"] = data.worst.row
        figures["or_truncate_to"] = describe_cut(load, length)
        yield Problem(
            f"{'Nothing truncates the rows. ' if untruncated else ''}The worst batch, {load.shape}, "
            f"needs {format_size(load.peak.allocated)}, {load.against_limit()}. A typical batch needs about "
            f"{format_size(load.estimate(load.typical_shape))}.",
            untruncated[0].site if untruncated else code.batch_site(),
            advice=f"Truncate or drop the rows that are longer than {length:,} tokens.",
            severity=load.severity,
            subject=load.subject,
            evidence=figures,
            candidates=search.candidates(),
            effect=load.effect(),
        )


RULE = Rule("device-long-rows", __doc__, check, everything_fits, hides=("device-",), ranked=True)
