"""The interface of adapters and recorders, built in or found through entry points."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from diagnose.records.evidence import Evidence
from diagnose.rehearsal.core import Events, Hooks, JobCode, Journal, Judge, Mode, Script
from diagnose.rehearsal.protocol import Request

if TYPE_CHECKING:
    from diagnose.rehearsal.standins.device.rank import Rank
    from diagnose.rehearsal.standins.device.tracer import Tracer


@dataclass(frozen=True)
class Rehearsal:
    """Goes to the entry of each adapter and recorder, which hands its parts only what they use."""

    request: Request
    mode: Mode
    evidence: Evidence
    events: Events
    code: JobCode
    judge: Judge
    journal: Journal
    script: Script
    device: Tracer | None = None  # Where the mode imitates the target.
    rank: Rank | None = None  # Where that is one of several GPUs.


@dataclass(frozen=True)
class Adapter:
    """The only code that knows one library. It applies the mode's stand-ins, and announces events."""

    library: str  # The module whose import calls `install`.
    tested: Sequence[str]  # The oldest version and the newest. Empty for a library that is stood in for.
    install: Callable[[Hooks, Rehearsal], None]
    is_wanted: Callable[[Request], bool] = lambda _: True
    is_imported_first: bool = False  # Before the job starts, so that its own imports cannot meet ours halfway.


@dataclass(frozen=True)
class Recorder:
    """Listens to events, and writes one part of the evidence. It patches no library."""

    start: Callable[[Rehearsal], None]
    beside: Sequence[str] = ("training",)  # It runs in the modes that have one of these as their `recorder`.
