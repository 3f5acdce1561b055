"""Finds the layout on the fewest IPUs.

For each choice of slice counts and switches, the model is a chain of pieces, and a layout cuts that chain into one
run for each IPU. Dynamic programming finds the best cuts exactly.
"""

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from diagnose.memory.ipu.families import family_of
from diagnose.memory.ipu.layout import Layout, Slicing, is_power_of_two
from diagnose.memory.ipu.pieces import Piece, pieces_of
from diagnose.memory.ipu.records import Anatomy, Workload
from diagnose.memory.ipu.sizing import Chip, Stage, breakdown, in_flight, stage_of

_MAX_SLICES = 16
_MAX_CHOICES = 5


def slice_counts(anatomy: Anatomy) -> list[int]:
    pads = family_of(anatomy).pads_vocabulary
    counts = [count for count in range(1, _MAX_SLICES + 1) if pads or anatomy.vocabulary % count == 0]
    return counts if len(counts) <= _MAX_CHOICES else list(filter(is_power_of_two, counts))


def choices(anatomy: Anatomy, workload: Workload, start: Layout) -> list[Layout]:
    """Slice counts and switches, those that cost the least speed first. A switch that is on stays on."""
    family, trains = family_of(anatomy), workload.mode == "train"
    counts = slice_counts(anatomy) if anatomy.table else [1]
    if family.slicing == "split lists" and not anatomy.tied:
        pairs = list(itertools.product(counts, counts if anatomy.head else [1]))
    elif not trains or family.slicing == "none":  # Without an update, slices that cannot move save nothing.
        pairs = [(1, 1)]
    elif anatomy.head is None:
        pairs = [(count, 1) for count in counts if count == 1 or family.slicing == "training factor"]
    else:
        pairs = [(count if family.generic and not anatomy.tied else 1, count) for count in counts]
    return [
        replace(start, table=Slicing(table), head=Slicing(head), offchip=offchip, checkpoints=checkpoints)
        for offchip in sorted({start.offchip, start.offchip or trains})
        for table, head in sorted(pairs, key=sum)
        for checkpoints in sorted({start.checkpoints, start.checkpoints or trains})
    ]


class _Chain:
    """The links are groups of pieces that cannot be parted."""

    def __init__(self, anatomy: Anatomy, workload: Workload, choice: Layout, chip: Chip) -> None:
        self._choice, self._chip, self._trains = choice, chip, workload.mode == "train"
        self._slices_move = family_of(anatomy).slicing == "split lists"
        pieces = pieces_of(anatomy, workload, choice)
        end = next((n for n, piece in enumerate(pieces) if piece.joins == "table"), len(pieces))
        self._returning = pieces[end:]  # A head that goes back to its table's IPU.
        self.links = [[pieces[0]]]
        self._table = 0  # The link that it goes back to.
        for previous, piece in itertools.pairwise(pieces[:end]):
            if self._may_part(previous, piece):
                self.links.append([])
            self.links[-1].append(piece)
            self._table = len(self.links) - 1 if piece.joins == "next" else self._table
        decoder = (number for number, link in enumerate(self.links) if link[0].in_decoder)
        self._boundary = next(decoder) if choice.two_programs else None
        self.resident = sum(piece.weights + piece.gradients for piece in pieces)
        self._runs: dict[int, list[tuple[int, int]]] = {}

    def _may_part(self, previous: Piece, piece: Piece) -> bool:
        is_next_slice = piece.kind == previous.kind and piece.kind in ("table", "head")
        return previous.joins != "next" and piece.joins in ("", "next") and (self._slices_move or not is_next_slice)

    def _from(self, first: int) -> list[tuple[int, int]]:
        """For each run from this link that may fit: its bytes apart from the stash, and one micro-batch's stash."""
        if first in self._runs:
            return self._runs[first]
        runs, stage, choice = self._runs.setdefault(first, []), Stage(), self._choice
        returning = stage_of(self._returning, choice, self._trains)
        stop = self._boundary if self._boundary is not None and first < self._boundary else len(self.links)
        for last in range(first, stop):
            has_table, is_end = first <= self._table <= last, last == len(self.links) - 1
            for piece in self.links[last] + (self._returning if has_table and is_end else []):
                stage = stage.plus(piece, choice, self._trains)
            extra = returning if has_table and not is_end else Stage()
            runs.append((sum(breakdown([stage, extra], extra.stash, choice, self._chip).values()), stage.stash))
            if stage.weights + stage.gradients + self._chip.overhead > self._chip.capacity:
                break
        return runs

    def _may_end(self, ipu: int, first: int, end: int, ipus: int, returns: bool) -> bool:
        if end == self._boundary:
            has_whole_ipus = self._chip.reserved(ipu + 1) + self._chip.reserved(ipus - ipu - 1) <= ipus
            if not (is_power_of_two(ipu + 1) and has_whole_ipus):
                return False
        return not (self._returning and first <= self._table < end) or returns == (end < len(self.links))

    def cut(self, ipus: int, limit: int, combine: Callable[[int, int], int]) -> tuple[float, tuple[int, ...]]:
        """The least that `combine` makes of the IPUs' bytes, each within the limit, and where their runs end."""
        answers: list[tuple[float, tuple[int, ...]]] = [(math.inf, ())]
        for returns in (False, True) if self._returning else (False,):
            best: dict[int, tuple[int, tuple[int, ...]]] = {0: (0, ())}  # By the number of links placed.
            for ipu in range(ipus):
                depth, reached, best = in_flight(ipu, ipus + returns), best, {}
                for first, (cost, ends) in reached.items():
                    for end, (fixed, stash) in enumerate(self._from(first), first + 1):
                        total = fixed + stash * depth
                        if total <= limit and self._may_end(ipu, first, end, ipus, returns):
                            new = combine(cost, total)
                            if end not in best or new < best[end][0]:
                                best[end] = new, (*ends, end)
            answers += [best[len(self.links)]] if len(self.links) in best else []
        return min(answers)

    def layout(self, ends: Sequence[int]) -> Layout:
        runs = [list(itertools.chain(*self.links[first:end])) for first, end in itertools.pairwise([0, *ends])]
        kinds = [[piece.kind for piece in run] for run in runs]

        def per_ipu(kind: str) -> tuple[int, ...]:
            return tuple(operator.countOf(each, kind) for each in kinds)

        def placed(slicing: Slicing, kind: str) -> Slicing:
            is_spread = sum(map(bool, per_ipu(kind))) > 1
            return replace(slicing, per_ipu=per_ipu(kind)) if is_spread else slicing

        choice = self._choice
        return replace(
            choice, layers=per_ipu("block"), table=placed(choice.table, "table"), head=placed(choice.head, "head")
        )


@dataclass(frozen=True)
class Solver:
    anatomy: Anatomy
    workload: Workload
    start: Layout  # Gives the switches.
    chip: Chip
    moment_shards: Callable[[int], int] = lambda _: 1  # For a pipeline of so many IPUs.

    def counts(self, most: int) -> Iterator[int]:
        return (count for count in range(1, most + 1) if self.chip.reserved(count) == count)

    def solve(self, counts: Sequence[int]) -> Layout | None:
        """The first count with a layout that is clear of the marginal band, or else the first with one that fits."""
        marginal = None
        for ipus in counts:
            peak, layout = self._on(ipus, self.chip.marginal_from if marginal else self.chip.capacity)
            if layout and peak <= self.chip.marginal_from:
                return layout
            marginal = marginal or layout
        return marginal

    def _on(self, ipus: int, limit: int) -> tuple[float, Layout | None]:
        """The first choice that is clear of the marginal band, or else the one with the lowest peak."""
        start, best = replace(self.start, moment_shards=self.moment_shards(ipus)), None
        for choice in choices(self.anatomy, self.workload, start):
            chain = _Chain(self.anatomy, self.workload, choice, self.chip)
            if chain.resident > ipus * (limit - self.chip.overhead):
                break
            peak, ends = chain.cut(ipus, limit, max)
            if ends:
                best, limit = chain, int(peak) - 1
                if peak <= self.chip.marginal_from:
                    break
        if best is None:
            return math.inf, None
        # Among the cuts with that peak, the most even one.
        return limit + 1, best.layout(best.cut(ipus, limit + 1, lambda cost, total: cost + total**2)[1])
