"""What is read from a log, and what is concluded from it. No field holds the log's own text, so none can leak it."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

Figures = dict[str, Any]


class Kind(StrEnum):
    GPU_ALLOCATOR = "gpu-allocator"
    GPU_DRIVER = "gpu-driver"
    MPS_ALLOCATOR = "mps-allocator"
    MPS_WATERMARK = "mps-watermark"
    METAL_BUFFER = "metal-buffer"
    TENSOR_ALLOCATOR = "tensor-allocator"
    IPU_TILE = "ipu-tile"
    IPU_STREAM = "ipu-stream"
    HOST_ALLOCATOR = "host-allocator"
    MACHINE_OOM_KILL = "machine-oom-kill"
    CGROUP_OOM_KILL = "cgroup-oom-kill"
    REPORTED_OOM_KILL = "reported-oom-kill"
    KILLED = "killed"
    WORKER_BUS_ERROR = "worker-bus-error"


class Phase(StrEnum):
    LOADING = "loading"
    FORWARD = "forward"
    BACKWARD = "backward"
    OPTIMIZER = "optimizer"
    EVALUATION = "evaluation"


class Cause(StrEnum):
    MODEL_TOO_BIG = "model-too-big"
    HUGE_BATCH = "huge-batch"
    FRAGMENTATION = "fragmentation"
    SHAPE_CHURN = "shape-churn"
    OTHER_PROCESS = "other-process"
    OOM_KILLER = "oom-killer"
    ACCUMULATION = "accumulation"
    WRONG_SHAPE = "wrong-shape"
    OUTSIDE_ALLOCATOR = "outside-allocator"
    LIMIT = "limit"
    INVALID_SETTING = "invalid-setting"
    SHARED_MEMORY = "shared-memory"
    OUTSIDE_KILL = "outside-kill"


@dataclass
class LoggedError:
    kind: Kind
    device: str
    figures: Figures
    line: int
    rank: int | None = None
    phase: Phase | None = None
    count: int = 1


@dataclass(frozen=True)
class Candidate:
    cause: Cause
    next_step: str


@dataclass(frozen=True)
class Verdict:
    reasoning: list[str]
    candidates: list[Candidate]
    command: str | None = None

    @property
    def decided(self) -> bool:
        return len(self.candidates) == 1


@dataclass(frozen=True)
class Explanation:
    error: LoggedError
    verdict: Verdict


@dataclass(frozen=True)
class LogReport:
    input: str
    explanations: list[Explanation] = field(default_factory=list)
    omitted: int = 0
    unreadable: str | None = None
