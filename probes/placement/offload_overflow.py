"""
What ZeRO or FSDP offloads does not fit in the machine's RAM.

## What is detected
Offloaded state above `--ram`: 16 bytes for each trained parameter, and 2 more for weights under ZeRO-3, divided among
the machines. Below stage 3, a loaded copy of the model for each rank counts if that is more. Within DeepSpeed's own
allowance of a half more, or against the RAM of a machine that lacks the GPUs, this is a note.

## Why it hurts
The kernel kills a rank while the optimizer is built, and the launcher only reports signal 9.

## Fix safety
There is no automatic fix.
"""

from collections.abc import Iterator

from diagnose.memory.sharding import SPARE_RAM
from diagnose.probe import Case, Effect, Problem, Rule
from diagnose.records.sizes import format_size

from .sharding_code import ShardingCode
from .spreads import spread_of


def check(case: Case) -> Iterator[Problem]:
    spread = spread_of(case)
    if spread is None or (need := spread.host_bytes(spread.ranks.sharding)) * SPARE_RAM <= case.ram:
        return
    is_theirs = spread.trace.target.is_here or case.ram_source != "this machine"
    limit = f"there is {format_size(case.ram)}" if is_theirs else f"this one has {format_size(case.ram)}"
    yield Problem(
        f"{spread.ranks.sharding} takes {format_size(need)} of each machine's RAM (by formula), and {limit}.",
        ShardingCode(case.program, spread).site(),
        advice=f"Allow {format_size(need * SPARE_RAM)} of RAM, spread it over more machines, or train adapters."
        + " Give the training machine's RAM with --ram." * (not is_theirs),
        severity="error" if is_theirs and need > case.ram and not spread.trace.unmodelled else "note",
        evidence={"offloaded_bytes": need, "ram_bytes": case.ram},
    )


RULE = Rule("placement-offload-overflow", __doc__, check, lambda case: Effect(not any(check(case)), {}))
