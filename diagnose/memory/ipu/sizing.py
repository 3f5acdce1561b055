"""The bytes on each IPU. docs/placement.md gives the accounting, and how thin the evidence for it is."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from diagnose.memory.device.target import IPU_CAPACITY
from diagnose.memory.ipu.layout import Layout, encoder_ipus
from diagnose.memory.ipu.pieces import Piece, ipus_of, pieces_of
from diagnose.memory.ipu.records import Anatomy, Workload
from diagnose.records.sizes import MIB

_MARGINAL_FROM = 750 * MIB  # One full tile fails a compile, so a chip's total is optimistic.
_OVERHEAD = 200 * MIB  # Code and exchange buffers.


@dataclass(frozen=True)
class Chip:
    capacity: int = IPU_CAPACITY

    @property
    def marginal_from(self) -> int:
        return self.capacity * _MARGINAL_FROM // IPU_CAPACITY

    @property
    def overhead(self) -> int:
        return min(_OVERHEAD, self.capacity * _OVERHEAD // IPU_CAPACITY)

    @property
    def is_ipu(self) -> bool:
        return self.capacity == IPU_CAPACITY

    def reserved(self, count: int) -> int:
        """A program gets its IPUs in powers of two."""
        return 1 << (count - 1).bit_length() if self.is_ipu else count


class Stage(NamedTuple):
    """Pieces that run one after another on one IPU."""

    weights: int = 0
    gradients: int = 0
    moments: int = 0
    cache: int = 0
    slice_gradient: int = 0
    slice_moments: int = 0
    stash: int = 0  # For each micro-batch in flight.
    internals: int = 0
    logits: int = 0
    joined_logits: int = 0

    def plus(self, piece: Piece, layout: Layout, trains: bool) -> "Stage":
        # A stage is recomputed from its last checkpoint, so without any, all of its blocks are live at once.
        all_live = trains and not layout.checkpoints
        return Stage(
            self.weights + piece.weights,
            self.gradients + piece.gradients,
            self.moments + piece.moments,
            self.cache + piece.cache,
            max(self.slice_gradient, piece.slice_gradient),
            max(self.slice_moments, piece.slice_moments),
            self.stash + piece.checkpoint * layout.checkpoints if self.stash else piece.entry,
            self.internals + piece.internals if all_live else max(self.internals, piece.internals),
            self.logits + piece.logits,
            max(self.joined_logits, piece.joined_logits),
        )


def stage_of(pieces: Iterable[Piece], layout: Layout, trains: bool) -> Stage:
    stage = Stage()
    for piece in pieces:
        stage = stage.plus(piece, layout, trains)
    return stage


def in_flight(position: int, stages: int) -> int:
    """The micro-batches that a stage has run forwards and not yet backwards."""
    return 2 * (stages - 1 - position) + 1


def breakdown(stages: Sequence[Stage], stash: int, layout: Layout, chip: Chip) -> dict[str, int]:
    """Of one IPU. Its stages take turns, so their temporaries do not add up."""
    weights, gradients, moments, cache, gradient, visiting, _, *activations = zip(*stages, strict=True)
    temporaries = max(gradient) + max(map(max, activations))
    optimizer = (max(visiting) if layout.offchip else sum(moments)) // layout.moment_shards
    if layout.offchip:  # The moments visit the chip once the backward pass is over.
        optimizer, temporaries = (optimizer, 0) if optimizer > temporaries else (0, temporaries)
    return {
        "weights": sum(weights),
        "gradients": sum(gradients),
        "optimizer": optimizer,
        "stash": stash,
        "cache": sum(cache),
        "temporaries": temporaries,
        "overhead": chip.overhead,
    }


@dataclass(frozen=True)
class Sizing:
    breakdowns: list[dict[str, int]]
    stages: int  # Forward stages.
    reserved_ipus: int  # For one replica.

    @property
    def totals(self) -> list[int]:
        return [sum(each.values()) for each in self.breakdowns]

    @property
    def least_accumulation(self) -> int:
        return in_flight(0, self.stages)

    def above(self, limit: int) -> list[int]:
        return [ipu for ipu, total in enumerate(self.totals) if total > limit]


def size(anatomy: Anatomy, workload: Workload, layout: Layout, chip: Chip) -> Sizing:
    """The layout must be valid."""
    pieces, trains, count = pieces_of(anatomy, workload, layout), workload.mode == "train", len(layout.layers)
    runs = itertools.groupby(zip(ipus_of(anatomy, layout, pieces), pieces, strict=True), key=lambda pair: pair[0])
    stages = [(ipu, stage_of((piece for _, piece in run), layout, trains)) for ipu, run in runs]
    breakdowns = []
    for ipu in range(count):
        own = {position: stage for position, (place, stage) in enumerate(stages) if place == ipu}
        stash = sum(stage.stash * in_flight(position, len(stages)) for position, stage in own.items())
        breakdowns.append(breakdown([*own.values()] or [Stage()], stash, layout, chip))
    cut = encoder_ipus(anatomy, layout.layers) if layout.two_programs else None
    return Sizing(breakdowns, len(stages), sum(map(chip.reserved, (cut, count - cut) if cut else (count,))))
