"""
An IPU is asked to hold more than its memory.

## What is detected
An estimate for one IPU, in training or in inference, above the chip's 897 MiB. It counts weights, gradient
accumulators, optimizer state, stashes, temporaries and overhead. The estimate rests on few public outcomes, so within
a tenth of the limit this is a warning.

## Why it hurts
The compile fails with a full tile, often after many minutes.

## Example
```python
IPUConfig(layers_per_ipu=[0, 8, 8, 0])  # bad for mT5-small: each table with its optimizer state needs 1.6 GiB
```

## Fix safety
Safe, unless the new layout changes the number of replicas or needs more accumulation. Slices, off-chip state and
recomputation cost speed.
"""

import functools
from collections.abc import Iterator

from diagnose.memory.ipu.fields import MODES, named
from diagnose.probe import Case, Problem, Rule
from diagnose.records.result import Severity
from diagnose.records.sizes import format_size

from .config_code import ConfigCode
from .reviews import MODE_NAMES, all_sound, how_to_check, is_placed, placed

_SURE_FROM = 1.1


def check(case: Case) -> Iterator[Problem]:
    for each in placed(case):
        review, code = each.review, ConfigCode(case.program, each.review)
        for mode in MODES:
            program, overflowing, capacity = review.sized(mode), review.overflowing(mode), review.chip.capacity
            if program is None or not overflowing:
                continue
            needs = " and ".join(
                f"IPU {ipu} needs {format_size(program.sizing.totals[ipu])}" for ipu in overflowing[:3]
            )
            needs += f", as do {len(overflowing) - 3} more" * (len(overflowing) > 3)
            severity: Severity = "error" if program.peak > capacity * _SURE_FROM else "warning"
            is_certain = review.is_certain(mode)
            advice = (code.advice(mode) or code.why_unsolved(mode)) if is_certain else how_to_check(program.workload)
            if not each.has_config:  # With no layout to start from, the figure is that of one IPU.
                needs = f"the model needs {format_size(program.peak)} on a single IPU"
            if case.program.job.is_generated and mode == "train" and review.workloads("inference"):
                advice += " If it is not for training, say so with --mode."
            yield Problem(
                f"In {MODE_NAMES[mode]}, {needs} (estimated), and each has {format_size(capacity)}.",
                code.site(named(mode, "layers_per_ipu")),
                advice=advice,
                severity=severity if is_certain else "note",
                subject=f"{each.subject} {mode}",
                evidence={"overflowing_IPUs": overflowing},
                candidates=code.solved(mode) if is_certain else [],
                effect=functools.partial(is_placed, each.subject, mode),
            )


RULE = Rule("placement-ipu-overflow", __doc__, check, all_sound, ranked=True)
