"""What a trace would have a GPU do, and how often the full run does it. It holds no fact of any card."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from diagnose.memory.device.shape import CONSTANT, Shape
from diagnose.records.sites import Site

Kind = Literal[
    "product",  # Of matrices.
    "convolution",
    "flash",  # Fused attention: that of flash attention or of cuDNN.
    "efficient",  # torch's memory-efficient attention.
    "elementwise",  # All that only passes over memory, reductions and lookups included.
    "unpacking",  # Of quantized weights.
    "transfer",  # Between RAM and the GPU.
]
Phase = Literal["training", "evaluation", "generation"]


class Kernel(NamedTuple):
    """Equal operations. Each figure is that of one of them."""

    kind: Kind
    number_type: str  # Of its arithmetic: one of a card's rates.
    arithmetic: int
    moved_bytes: int  # That grow with the batch.
    fixed_bytes: int
    growth: Shape = CONSTANT  # Of the arithmetic too.
    launches: float = 1  # What it costs the host, in plain operations.
    times: float = 1


@dataclass
class Stretch:
    """What the job does again and again at one place: a forward pass, a backward pass, an update or a new token."""

    phase: Phase
    kernels: list[Kernel]
    calls: float | None  # In the full run.
    per_step: float = 0  # Its calls in each optimizer step of its course.
    course: int | None = None
    traced: Shape | None = None  # The worst batch, on which the kernels were traced.
    shapes: list[Shape] = field(default_factory=list)  # Real batches, each standing for an equal share of all.
    may_end_early: bool = False


@dataclass
class Feeding:
    """The one part that is measured: on this machine, in processor time."""

    site: Site | None
    batch_seconds: float  # For one process to read and collate a batch.
    workers: int


@dataclass
class Course:
    """One training: a trainer's, or the job's own loop."""

    site: Site | None
    steps: int | None
    batches_per_step: float = 1
    may_end_early: bool = False
    feeding: Feeding | None = None


@dataclass
class Work:
    courses: list[Course] = field(default_factory=list)
    stretches: list[Stretch] = field(default_factory=list)
    assumptions: list[str] = field(default_factory=list)
    not_counted: list[str] = field(default_factory=list)
