"""What a rehearsal saw of the models that a job would run on IPUs."""

from dataclasses import dataclass, field
from typing import Any, Literal

from diagnose.memory.device.target import Target
from diagnose.records.evidence import Built, Gap, Site, Stop

Mode = Literal["train", "inference"]


@dataclass(frozen=True)
class Tensors:
    """Counts of parameters."""

    total: int = 0
    trainable: int = 0
    largest_trainable: int = 0


@dataclass
class Stack:
    """An encoder or a decoder."""

    blocks: list[Tensors]
    width: int
    feed_forward: int
    heads: int
    before: Tensors = Tensors()  # Position tables, convolutions and their norms.
    after: Tensors = Tensors()  # The final norm.
    is_decoder: bool = False  # Its blocks also attend to an encoder's output.


@dataclass
class Anatomy:
    class_name: str
    model_type: str
    stacks: list[Stack]
    vocabulary: int = 0
    table: Tensors | None = None
    head: Tensors | None = None  # The projection onto the vocabulary.
    tied: bool = False  # The head is the table.
    rest: Tensors = Tensors()  # Poolers, classifiers and the like.

    @property
    def layers(self) -> int:
        return sum(len(stack.blocks) for stack in self.stacks)

    @property
    def encoder_layers(self) -> int:
        return sum(len(stack.blocks) for stack in self.stacks if not stack.is_decoder)

    @property
    def has_decoder(self) -> bool:
        return self.encoder_layers < self.layers

    @property
    def parameters(self) -> int:
        parts = [part for stack in self.stacks for part in (*stack.blocks, stack.before, stack.after)]
        return sum(part.total for part in (*parts, self.table, None if self.tied else self.head, self.rest) if part)


@dataclass(frozen=True)
class Workload:
    """One compiled program's micro-batch."""

    mode: Mode
    rows: int
    length: int | None  # None if nothing told it.
    target: int | None = None  # Of the decoder's input, or of the generated text.
    generates: bool = False
    beams: int = 1
    fp32: bool = False
    scored_positions: int | None = None  # Of each row, where only the masked ones get logits.
    certain: bool = True  # False if the input does not say whether it is ever used in this mode.


@dataclass
class Change:
    """A field that was set on an existing IPUConfig, so that no other field inherits it."""

    name: str
    value: Any
    origin: Literal["keyword", "assignment", "argument", "overrides"]
    site: Site | None = None


@dataclass
class ConfigUse:
    given: dict[str, Any]  # To the constructor, directly or from a file.
    changes: list[Change] = field(default_factory=list)
    built: Built | None = None  # Its name is that of the call, such as `from_pretrained`.
    file: str | None = None


@dataclass
class Pipeline:
    """A model, the config that places it, and what it is run on."""

    anatomy: Anatomy
    config: ConfigUse | None  # None for a job that was not written for IPUs.
    workloads: list[Workload] = field(default_factory=list)
    site: Site | None = None
    available: int | None = None  # The trainer's `n_ipu`.
    arguments_built: Built | None = None  # Set for a trainer, which checks the training layout even to evaluate.
    accumulation_known: bool = True
    assumptions: list[str] = field(default_factory=list)


@dataclass(eq=False)
class Outline:
    target: Target
    pipelines: list[Pipeline] = field(default_factory=list)
    passed_over: list[Stop] = field(default_factory=list)  # Statements that failed, after which the job went on.
    unsized: list[Stop] = field(default_factory=list)  # Why a model that the job runs is not among the pipelines.
    gaps: list[Gap] = field(default_factory=list)
    stop: Stop | None = None

    @property
    def only_infers(self) -> bool:
        """With configs of its own, and with no trainer."""
        is_whole = bool(self.pipelines) and not (self.unsized or self.stop)
        trains = any(workload.mode == "train" for each in self.pipelines for workload in each.workloads)
        return is_whole and not trains and all(each.config and not each.arguments_built for each in self.pipelines)
