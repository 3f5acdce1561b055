"""The outcome of a check. Its fields are the JSON contract, and all that a report needs."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from diagnose.records.errors import ExitCode
from diagnose.records.pictures import Pictures, Profile

SCHEMA = 1

Severity = Literal["error", "warning", "note"]
Status = Literal["passed", "failed", "inconclusive", "skipped", "not_applicable"]
FixStatus = Literal["verified", "failed", "unverified"]
LimitSource = Literal["this machine", "given", "device"]


@dataclass
class Fix:
    summary: str
    safe: bool
    diff: str
    status: FixStatus
    applied: bool = False
    before: dict[str, Any] = field(default_factory=dict)
    after: dict[str, Any] = field(default_factory=dict)
    reason: str | None = None  # Why it is not verified, or was not applied.
    command: str | None = None  # The corrected command line, if it changes that.
    number: int | None = None  # Among the verified fixes, from 1. Each was rehearsed on top of those before it.
    safe_with: str | None = None  # A package that is not installed, where that alone makes it unsafe.


@dataclass
class ExcerptLine:
    line: int
    text: str


@dataclass
class Finding:
    code: str
    probe: str
    severity: Severity
    message: str
    file: str
    line: int | None
    cell: int | None = None
    evidence: dict[str, Any] = field(default_factory=dict)
    fix: Fix | None = None
    advice: str | None = None
    excerpt: list[ExcerptLine] = field(default_factory=list)
    behind_fix: bool = False  # Seen only once an earlier finding's fix was in place.
    title: str = ""  # The rule's summary, which holds nothing of the job's.
    fixes_before: int = 0  # How many verified fixes were in place when its figures were taken.

    @property
    def remains(self) -> bool:
        return self.severity != "note" and not (self.fix and self.fix.applied)


@dataclass
class ProbeResult:
    name: str
    status: Status
    reason: str | None = None
    details: list[str] = field(default_factory=list)


@dataclass
class Lengths:
    """Of rows, in tokens."""

    median: int
    p95: int
    longest: int


@dataclass
class Batches:
    """What a phase is fed."""

    worst_shape: list[int]  # Rows, then the lengths of inputs and of separate targets, where they have any.
    worst_row: int | None
    distinct_shapes: int
    batches_seen: int
    rows: int | None
    rows_seen: int
    lengths: Lengths | None
    target_lengths: Lengths | None


@dataclass
class PhaseMemory:
    phase: str
    peak_allocated_bytes: int
    basis: Literal["traced", "extrapolated"]
    batches: Batches | None = None
    largest_batch: int | None = None  # Extrapolated. 0 if not even one row fits.


@dataclass
class DeviceMemory:
    kind: str
    name: str
    basis: Literal["measured", "traced", "simulated"]  # Of the reserved bytes. Each phase names its own.
    limit_bytes: int | None
    peak_allocated_bytes: int
    peak_reserved_bytes: int
    breakdown: dict[str, int]  # Of the allocated bytes.
    activations_by_module: dict[str, int]
    context_bytes: int  # What the driver takes of the limit.
    headroom_bytes: int | None
    reserved_range_bytes: list[int] | None  # Where the allocator's behaviour is too little known for one figure.
    phases: list[PhaseMemory]
    assumptions: list[str]
    not_modelled: list[str]
    margin_bytes: int = 0  # Our error. With less headroom than this, the job may not fit.
    room_bytes: int | None = None  # What the headroom is left of: the limit less the context, or the RAM of a Mac.


@dataclass
class HostSample:
    data_bytes: int
    peak_bytes: int
    to_the_end: bool  # Larger samples are run only as far as the last line that grows.


@dataclass
class HostPart:
    what: str
    bytes: int
    file: str | None = None
    line: int | None = None
    cell: int | None = None


@dataclass
class HostMemory:
    basis: Literal["measured", "extrapolated", "estimated"]
    limit_bytes: int
    peak_bytes: int
    peak_range_bytes: list[int]
    data_bytes: int | None  # Of the sources that were sampled, as stored.
    sources: list[str]
    samples: list[HostSample]
    parts: list[HostPart]  # Of the peak.
    not_counted: list[str]
    limit_source: LimitSource | None = None  # Whose RAM the limit is. Results of the first release do not say.
    processes: int = 1  # The ranks on one machine, all of which the figures count.
    mapped_bytes: int = 0  # Weights that stay in the checkpoint's files, and are no part of the peak.


@dataclass
class IpuProgram:
    per_ipu_bytes: list[int]
    overflowing: list[int]
    marginal: list[int]
    breakdowns: list[dict[str, int]]
    layers_per_ipu: list[int]
    shape: list[int]  # Of a micro-batch: rows, the inputs' length, and the targets' where there are any.
    generates: bool
    replicas: int


@dataclass
class IpuMemory:
    train: IpuProgram | None
    inference: IpuProgram | None
    limit_bytes: int
    marginal_from_bytes: int
    model: str
    parameters: int
    placement: Literal["optimum-graphcore", "generic"]
    proposed_config: dict[str, Any] | None  # For a job that has none.
    assumptions: list[str]
    basis: Literal["estimated"] = "estimated"


@dataclass
class Suggestion:
    """Extrapolated."""

    devices: int
    sharding: str
    per_rank_bytes: int
    batch_size: int


@dataclass
class RankMemory:
    devices: int
    sharding: str
    basis: Literal["traced", "extrapolated"]
    per_rank_bytes: int
    offloaded_bytes: int  # In each machine's RAM.
    suggestion: Suggestion | None  # If it does not fit.


@dataclass
class Memory:
    device: DeviceMemory | None = None
    host: HostMemory | None = None
    ipu: IpuMemory | None = None
    ranks: RankMemory | None = None


@dataclass
class Time:
    """A step is one optimizer step, of the longest training if the job has several."""

    step_seconds: float
    total_seconds: float | None = None  # With evaluations and saves.
    range_seconds: list[float] | None = None  # Of the total.
    basis: Literal["estimated"] = "estimated"
    device: str = ""
    is_card_measured: bool = False  # The estimate was fitted on real runs of it.
    step_range_seconds: list[float] | None = None
    steps: int | None = None
    may_end_early: bool = False  # So the total is the most that it takes.
    no_total: str | None = None  # Why there is none.
    parts: dict[str, float] = field(default_factory=dict)  # Seconds of the total.
    step_parts: dict[str, float] = field(default_factory=dict)  # Seconds of a step, by what it waits for.
    limit_seconds: int | None = None  # What the job's scheduler allows.
    assumptions: list[str] = field(default_factory=list)
    not_counted: list[str] = field(default_factory=list)


@dataclass
class Fixed:
    """The job with verified fixes."""

    memory: Memory
    pictures: Pictures
    time: Time | None = None


@dataclass
class Result:
    input: str
    probes: list[ProbeResult] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    memory: Memory = field(default_factory=Memory)  # Of the job as it was given.
    rehearsal: list[str] = field(default_factory=list)  # How the rehearsal differed from a real run.
    diff: str = ""  # All that `--fix` writes, or would write.
    error: str | None = None  # The input could not be read.
    pictures: Pictures = field(default_factory=Pictures)
    fixed: Fixed | None = None  # With all of them, the unsafe ones included.
    written: Fixed | None = None  # With those that `--fix` wrote, if that is only some of them.
    behind_fix: list[str] = field(default_factory=list)  # Parts of `memory` and `pictures` that took a fix to be seen.
    profile: Profile | None = None  # Of a real run, in place of a check.
    live: bool = False  # Of a Trainer in memory, so there is no file to fix.
    private: bool = False  # Source and data have been left out.
    data: Literal["held", "included", "left_out"] = "held"  # What is only held is left out of every file.
    without_data: dict[str, str] | None = None  # Each text that quotes the data, as it reads without it.
    time: Time | None = None  # Of the job as it was given.
    no_time: str | None = None  # Why a job that was traced as it trained has none.

    @property
    def exit_code(self) -> ExitCode:
        if self.error:
            return ExitCode.USAGE
        if any(finding.remains for finding in self.findings) or (self.profile and self.profile.grows):
            return ExitCode.FINDINGS
        if any(probe.status == "inconclusive" for probe in self.probes):
            return ExitCode.INCONCLUSIVE
        if self.profile and self.profile.grows is None:
            return ExitCode.INCONCLUSIVE
        return ExitCode.CLEAN


def overall_exit_code(results: Iterable[Result]) -> ExitCode:
    codes = {result.exit_code for result in results}
    ranked = (ExitCode.USAGE, ExitCode.FINDINGS, ExitCode.INCONCLUSIVE)
    return next((code for code in ranked if code in codes), ExitCode.CLEAN)
