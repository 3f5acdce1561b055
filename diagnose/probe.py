"""The interface between the engine and its probes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

from diagnose.jobs.program import Program
from diagnose.jobs.source import Edit
from diagnose.memory.device.target import Target
from diagnose.memory.device.trace import Trace
from diagnose.memory.host.record import Study
from diagnose.memory.ipu.records import Outline
from diagnose.records.coverage import Coverage as Coverage
from diagnose.records.evidence import Capability, Evidence, Site
from diagnose.records.pictures import Pictures
from diagnose.records.result import DeviceMemory, HostMemory, IpuMemory, LimitSource, RankMemory, Severity


@dataclass(frozen=True)
class Case:
    """All that a rule may look at. In the static pass the evidence is empty."""

    program: Program
    evidence: Evidence
    trace: Trace | None = None  # Only if there is a target device, and a probe that wants it traced.
    host: Study | None = None  # Only if a probe wants it sampled.
    outline: Outline | None = None  # Only if the target is an IPU.
    ram: int = 0  # Of each machine, where there was a rehearsal.
    target: Target | None = None
    # A trace for its number types alone. With no target it is that of any GPU, and only if a probe wants it.
    typed: Trace | None = None
    ram_source: LimitSource = "given"
    disk: int | None = None  # The free space where the job saves, if the user gave it.
    restarted: Evidence | None = None  # Of the job, interrupted and started again. Only if a probe wants that.


@dataclass(frozen=True)
class Candidate:
    """A possible fix. It is `safe` if it leaves what the model learns, and what the job saves, as it is."""

    summary: str
    edits: Sequence[Edit]
    safe: bool = False
    safe_with: str | None = None  # A package that is not installed, where that alone makes it unsafe.


@dataclass(frozen=True)
class Problem:
    """What a rule found. Candidates are tried in order, and those without edits are dropped."""

    message: str
    site: Site | None
    advice: str
    severity: Severity = "error"
    subject: str = ""  # Tells apart several problems of one rule, and stays the same when lines move.
    evidence: dict[str, Any] = field(default_factory=dict)
    candidates: Sequence[Candidate] = ()
    explains_crash: bool = False
    is_fixed_first: bool = False  # Its fix is better than those of other findings that it would cure.
    effect: "Callable[[Case], Effect] | None" = None  # In place of the rule's, where that depends on the subject.


@dataclass(frozen=True)
class Effect:
    """Whether a rehearsal shows what a fix is meant to achieve, with the figures to show for it."""

    seen: bool
    figures: dict[str, Any]
    caveat: str | None = None  # Why a fix that was meant to be safe is not.


@dataclass(frozen=True)
class Rule:
    code: str
    explanation: str  # Markdown. Its first line is the summary.
    check: Callable[[Case], Iterable[Problem]]
    effect: Callable[[Case], Effect]
    needs_full_shape: bool = False  # A twin could have caused it.
    hides: tuple[str, ...] = ()  # Prefixes of the codes that cannot show while this fault is there.
    ranked: bool = False  # Its candidates come cheapest first, so the first verified one stands whatever it uncovers.
    is_about_machine: bool = False  # No edit is at fault for it, so it voids no fix.

    @property
    def summary(self) -> str:
        return self.explanation.strip().splitlines()[0]


@dataclass(frozen=True)
class Tracing:
    """What a probe that reads a trace adds."""

    memory: Callable[[Case], DeviceMemory | None]
    example_device: str  # A preset on which the example fails.
    failure: Callable[[Trace], str | None]  # What that device would say, in place of a real run.


@dataclass(frozen=True)
class Sampled:
    """What a probe that reads sampled rehearsals adds."""

    memory: Callable[[Case], HostMemory | None]
    write_example_data: Callable[[Path], None]
    example_room: int  # Beyond the imports. The example is killed for needing more RAM than this.


@dataclass(frozen=True)
class Placing:
    """What a probe that sizes a job for several devices adds."""

    ipus: Callable[[Case], IpuMemory | None]
    ranks: Callable[[Case], RankMemory | None]


@dataclass(frozen=True)
class Probe:
    name: str
    rules: Sequence[Rule]
    coverage: Callable[[Case], Coverage]
    example: Callable[[], str]  # A script that runs offline, and crashes or prints FAILED until it is fixed.
    static: bool = False  # It can reach a verdict from the source alone.
    tracing: Tracing | None = None
    sampled: Sampled | None = None
    placing: Placing | None = None
    pictures: Callable[[Case], Pictures] | None = None
    reads_keras: bool = False
    needs: Sequence[Capability] = get_args(Capability)  # If one of these is lost, the engine lets it pass no job.
    wants_types: Callable[[Evidence], bool] | None = None  # Whether this job needs `Case.typed`.
    wants_restart: Callable[[Case], bool] | None = None  # Whether this job needs `Case.restarted`.
