"""What tracing a job saw: every allocation on the target device, in order, and the batches behind them."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from diagnose.memory.device.shape import CONSTANT, Shape
from diagnose.memory.device.target import Target
from diagnose.memory.timing.work import Work
from diagnose.records.evidence import Built, Evidence, Generation, Site, TrainerSetup
from diagnose.records.sharding import Counts, Ranks

Category = Literal[
    "weights",
    "weight_copies",  # Autocast's, in half precision.
    "gradients",
    "optimizer",
    "activations",
    "logits",
    "cache",
    "predictions",  # What a Trainer gathers for its metrics.
    "kept",  # What a loop holds on to from earlier turns.
    "workspace",
    "engine",  # What vLLM takes beside the training.
]
SectionKind = Literal["loading", "training", "evaluation", "generation"]

EMPTY_CACHE = 0  # An event. Event `n` makes allocation `n`, and `-n` frees it.


class Group(NamedTuple):
    """Allocations that any change to the job affects alike."""

    category: Category
    growth: Shape
    section: int
    in_block: bool  # Made in one of the model's repeated layers.


@dataclass
class Batch:
    number: int | None  # Its place in the epoch, from 1. None if the order was not followed that far.
    shape: Shape
    row: int | None = None  # Its longest row's index in the data set.


@dataclass
class Survey:
    """The batches of one epoch."""

    loader: Built | None  # None where the job makes its own batches.
    worst: Batch
    shapes: list[Shape] = field(default_factory=list)  # Of its first batches.
    records: list[Batch] = field(default_factory=list)  # Each batch that is longer than all before it.
    distinct_shapes: int = 1
    batches_seen: int = 0
    rows: int | None = None
    rows_seen: int = 0  # Those whose length was read, if only as raw text.
    seeded: bool = False  # The real run has the same order.
    lengths: dict[int, int] = field(default_factory=dict)  # How many rows have each length.
    target_lengths: dict[int, int] = field(default_factory=dict)


@dataclass
class Kept:
    """Tensors that each turn of a loop adds to those of earlier turns."""

    per_turn: int
    turns: int | None
    loop: Site | None


@dataclass
class Section:
    """One thing that the job does on the device."""

    kind: SectionKind
    site: Site | None
    shape: Shape | None = None  # Of the traced batch.
    data: Survey | None = None
    trainer: TrainerSetup | None = None
    batch_starts: list[int] = field(default_factory=list)  # Positions among the events.
    models: list[int] = field(default_factory=list)  # Those of the trace's models that ran in it.
    counts: Counts | None = None  # Of the largest of them that trains.
    optimizer: Built | None = None
    builds_graph: bool = False
    checkpointing: bool = False
    checkpointing_method: str | None = None  # The model's method that would switch it on.
    blocks: int = 1  # The depth of the model's deepest stack of layers.
    mixes_rows: bool = False  # Its rows affect each other, so accumulation is not the same as a larger batch.
    generation: Generation | None = None
    feeds_training: bool = False  # It generates what its trainer then learns from.
    kept: Kept | None = None
    complete: bool = True  # The trace did not stop inside it.
    held_rows: int = 0  # Rows whose predictions a Trainer holds on the device at once.


@dataclass
class LoadedModel:
    built: Built
    parameters: int
    dtype: str
    task: str | None = None  # As PEFT names it.
    quantized: bool = False
    adapted: bool = False
    packs_for_fsdp: bool = False  # Its weights are in bitsandbytes' 4 bits, the one packed form that FSDP takes.
    fused_experts: int = 0  # Those of its parameters that lie in stacks of experts, which bitsandbytes passes over.
    can_fuse_loss: bool = False  # Liger has a fused loss for it, and is not in use yet.


@dataclass
class Setting:
    """A value that configures the allocator."""

    name: str
    value: str
    site: Site | None  # None if it comes from the caller's environment.
    late: bool = False  # The allocator had read its environment by then.


@dataclass
class Tokenizing:
    site: Site
    longest: int
    limit: int | None  # The length at which it truncates, if it does.


@dataclass
class Allocations:
    """Columns with one entry for each allocation. Entry 0 is unused."""

    size: list[int] = field(default_factory=lambda: [0])
    category: list[Category] = field(default_factory=lambda: ["activations"])
    module: list[str] = field(default_factory=lambda: [""])
    section: list[int] = field(default_factory=lambda: [0])
    growth: list[Shape] = field(default_factory=lambda: [CONSTANT])


@dataclass(eq=False)
class Trace:
    target: Target
    allocations: Allocations = field(default_factory=Allocations)
    events: list[int] = field(default_factory=list)
    owners: dict[int, str] = field(default_factory=dict)  # The module of each weight, gradient and optimizer state.
    sections: list[Section] = field(default_factory=list)
    models: list[LoadedModel] = field(default_factory=list)
    settings: list[Setting] = field(default_factory=list)
    tokenizing: list[Tokenizing] = field(default_factory=list)
    first_use: Site | None = None  # Where the job first put something on the device.
    host_passes: int = 0  # Passes of a model that stayed on the CPU.
    outside_allocator: list[int] = field(default_factory=list)  # Allocations that MPS maps from the checkpoint.
    offloaded_activations: int = 0  # The most bytes of them that lie in RAM at once.
    assumptions: list[str] = field(default_factory=list)
    unmodelled: list[str] = field(default_factory=list)  # Things in use that may lower the figures much.
    untraced: list[str] = field(default_factory=list)  # Things that the figures leave out.
    ranks: Ranks | None = None  # Set if the job was given several devices or a launcher.
    work: Work = field(default_factory=Work)
    evidence: Evidence = field(default_factory=Evidence)  # Of the rehearsal that made this trace.
