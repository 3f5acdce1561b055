"""The messages between the command and the rehearsal server: JSON objects.

Those on one line, separated by tabs, run side by side.
"""

from dataclasses import dataclass, field
from enum import StrEnum
from functools import cache
from typing import Any, TypeVar

from diagnose.jobs.overrides import Overrides
from diagnose.memory.device.target import Target
from diagnose.memory.device.trace import Trace
from diagnose.memory.host.record import SampledRun, Sampling
from diagnose.memory.ipu.records import Outline
from diagnose.records.evidence import Evidence
from diagnose.records.sharding import Launch

REVIVE = "__diagnose_revive__"  # A builtin in the rehearsal of a live Trainer.


class Fidelity(StrEnum):
    TWIN = "twin"  # Shrunken models, a small sample and very short loops.
    FULL = "full"  # Models of their real shape, with another sample and other loop lengths.
    WHOLE = "whole"  # Shrunken models, with every row and every turn of every loop.
    TRACE = "trace"  # Weightless models at full shape, run as the target would, on the worst batch.
    SAMPLED = "sampled"  # Weightless models, and the real data pipeline on a share of the data.
    OUTLINE = "outline"  # Weightless models at full shape, which are described for IPUs and never run.
    REAL = "real"  # Only the guard. For jobs that are known to be tiny.


@dataclass(frozen=True)
class Limits:
    training_turns: int
    inference_turns: int
    evaluation_batches: int
    batch_rows: int
    batch_tokens: int
    sample_rows: int


_UNLIMITED = Limits(*[2**62] * 6)
# Every limit differs between TWIN and FULL, so a failure that one of them caused does not repeat exactly.
LIMITS = {
    Fidelity.TWIN: Limits(
        training_turns=3, inference_turns=16, evaluation_batches=6, batch_rows=8, batch_tokens=512, sample_rows=2000
    ),
    Fidelity.FULL: Limits(
        training_turns=2, inference_turns=24, evaluation_batches=4, batch_rows=32, batch_tokens=1024, sample_rows=20000
    ),
    Fidelity.TRACE: Limits(
        training_turns=2, inference_turns=3, evaluation_batches=2, batch_rows=0, batch_tokens=0, sample_rows=400
    ),
    Fidelity.SAMPLED: Limits(
        training_turns=1, inference_turns=0, evaluation_batches=4, batch_rows=0, batch_tokens=0, sample_rows=0
    ),
    Fidelity.OUTLINE: Limits(
        training_turns=2, inference_turns=3, evaluation_batches=2, batch_rows=0, batch_tokens=0, sample_rows=400
    ),
    Fidelity.WHOLE: _UNLIMITED,
    Fidelity.REAL: _UNLIMITED,
}


@dataclass
class Request:
    entry: str
    code: dict[str, str]  # Plain Python by file, possibly patched.
    interactive: bool
    arguments: list[str]
    cwd: str
    imports: list[str]
    fidelity: Fidelity
    timeout: float
    substitutes: dict[str, str] = field(default_factory=dict)
    target: Target | None = None
    threads: int | None = None
    sampling: Sampling | None = None
    ram_cap: int | None = None  # The job is killed beyond it, as in a container.
    overrides: Overrides = field(default_factory=Overrides)
    launch: Launch | None = None
    is_recipe: bool = False  # The script was generated from a config.
    is_for_keras: bool = False
    trusts_remote_code: bool = False
    refuses_remote_code: bool = False
    allows_unguarded: bool = False  # The job runs even where the kernel cannot confine it.
    files: dict[str, str] = field(default_factory=dict)  # What the job is to find in them, in Base64.


@dataclass
class Reply:
    evidence: Evidence
    internal_error: str | None = None
    trace: Trace | None = None
    sampled: SampledRun | None = None
    outline: Outline | None = None


M = TypeVar("M", Request, Reply)


@cache
def _adapter(kind: str) -> Any:
    from pydantic import TypeAdapter  # Slow to import, and the static pass has no use for it.

    return TypeAdapter(Request if kind == Request.__name__ else Reply)


def encode(message: Request | Reply) -> bytes:
    return bytes(_adapter(type(message).__name__).dump_json(message))


def decode(kind: type[M], data: bytes) -> M:
    message: M = _adapter(kind.__name__).validate_json(data)
    return message
