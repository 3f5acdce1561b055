"""How a job is spread over its ranks."""

from dataclasses import dataclass, field
from typing import Literal

from diagnose.records.evidence import Site

Method = Literal["ddp", "fsdp1", "fsdp2", "zero"]
Precision = Literal["bf16", "fp16"]


@dataclass(frozen=True)
class Sharding:
    method: Method = "ddp"
    stage: int = 0  # As ZeRO counts: 1 shards the optimizer's state, 2 the gradients too, and 3 the weights too.
    offloads_optimizer: bool = False
    offloads_weights: bool = False
    precision: Precision | None = None  # None leaves it to the training arguments.
    # No rank holds all weights in RAM under ZeRO-3, and only the first does under FSDP.
    loads_leanly: bool = field(default=False, compare=False)
    # FSDP
    within_machine: bool = False
    wrap_policy: str = "NO_WRAP"
    wrapped_classes: tuple[str, ...] = ()
    min_parameters: int = 0
    checkpointing: bool = False
    backward_prefetch: str | None = None
    forward_prefetch: bool = False
    # ZeRO. Sizes count elements, and None stands for "auto".
    on_disk: bool = False
    reduce_bucket: int | None = None
    prefetch_bucket: int | None = None
    overlaps: bool = False
    unmodelled: tuple[str, ...] = ()
    divides_layers: bool = False  # Tensor parallelism: each rank has a part of every layer, and the same batch.

    @property
    def offloads(self) -> bool:
        return self.offloads_optimizer or self.offloads_weights

    @property
    def is_traced(self) -> bool:
        """Otherwise formulas stand for a part of the trace."""
        return self.method != "zero" and not self.offloads

    def __str__(self) -> str:
        if self.method == "ddp":
            return "tensor parallelism" if self.divides_layers else "DDP"
        if self.method == "zero":
            parts = [("the optimizer", self.offloads_optimizer), ("the weights", self.offloads_weights)]
            offloaded = " and ".join(name for name, is_offloaded in parts if is_offloaded)
            return f"ZeRO-{self.stage}" + f" with {offloaded} offloaded" * self.offloads
        kind = {0: " without sharding", 2: " without resharding"}.get(self.stage, "")
        return f"{self.method.upper()}{kind}" + " with offload" * self.offloads


@dataclass(frozen=True)
class Launch:
    """What `accelerate launch` or `deepspeed` would add to the job."""

    sharding: Sharding = Sharding()
    processes: int | None = None
    machines: int = 1
    deepspeed_file: str | None = None


@dataclass(frozen=True)
class Counts:
    """Of the parameters of a model that trains."""

    total: int
    trainable: int
    largest_layer: int  # The most that one module owns itself, which is what ZeRO-3 gathers.
    largest_unit: int  # A block or a table, which is what FSDP gathers.
    element_size: int  # As it was loaded.
    width: int


@dataclass
class Ranks:
    """The trace is that of one of them."""

    sharding: Sharding
    counts: Counts
    machines: int
    site: Site | None
    is_mixed: bool = False  # It computes in half precision.
    origin: Literal["default", "arguments", "launcher"] = "default"
    file: str | None = None  # The job's own file that its arguments name.
