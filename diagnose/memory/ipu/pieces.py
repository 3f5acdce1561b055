"""Cuts a model into the pieces that a layout can move, in the order in which they run, with the bytes of each."""

from dataclasses import dataclass, replace
from typing import Literal

from diagnose.memory.ipu.families import family_of
from diagnose.memory.ipu.layout import Layout, encoder_ipus
from diagnose.memory.ipu.records import Anatomy, Stack, Tensors, Workload

_SECOND_MOMENT = 4  # It stays in float32.
_PACKED = 0.5


@dataclass(frozen=True)
class Piece:
    """`table` and `head` are one slice each. What `joins` another piece is on that one's IPU."""

    kind: Literal["table", "block", "head", "other"]
    joins: Literal["previous", "next", "table", "last", ""] = ""
    in_decoder: bool = False
    weights: int = 0
    gradients: int = 0
    moments: int = 0
    slice_gradient: int = 0  # Of its largest tensor, or of one slice of that.
    slice_moments: int = 0
    entry: int = 0  # What a stage that starts here keeps of each micro-batch.
    checkpoint: int = 0  # What it adds to that with a checkpoint at every layer.
    internals: int = 0
    logits: int = 0  # Its own columns.
    joined_logits: int = 0
    cache: int = 0


class _Cutter:
    def __init__(self, anatomy: Anatomy, workload: Workload, layout: Layout) -> None:
        self._anatomy, self._workload, self._layout = anatomy, workload, layout
        self._family = family_of(anatomy)
        self._size = 4 if workload.fp32 else 2
        self._trains = workload.mode == "train"
        self._length = workload.length or 0
        self._target = workload.target or self._length

    def _holding(self, piece: Piece, tensors: Tensors, share: int = 1, slices: int = 1) -> Piece:
        """`share` divides the tensors among pieces. `slices` only divides their update."""
        size = self._size
        trainable, largest = (tensors.trainable, tensors.largest_trainable) if self._trains else (0, 0)
        trainable, largest = trainable // share, largest // (share * slices)
        is_packed = piece.kind == "block" and self._layout.packed_blocks
        return replace(
            piece,
            weights=int(tensors.total // share * (_PACKED if is_packed else size)),
            gradients=trainable * size,
            moments=trainable * (size + _SECOND_MOMENT),
            slice_gradient=largest * size,
            slice_moments=largest * (size + _SECOND_MOMENT),
        )

    def _decodes(self, stack: Stack) -> bool:
        return stack.is_decoder or not self._anatomy.has_decoder

    def _tokens(self, stack: Stack) -> tuple[int, int]:
        """The rows and positions that go through a stack."""
        workload = self._workload
        if workload.generates and self._decodes(stack):
            return workload.rows * workload.beams, self._target if stack.is_decoder else max(self._target, self._length)
        return workload.rows, self._target if stack.is_decoder else self._length

    def _block(self, stack: Stack) -> Piece:
        (rows, length), width = self._tokens(stack), stack.width
        hidden = self._size * rows * length * width
        encoded = self._size * rows * self._length * width if stack.is_decoder else 0
        values = length * (4 * width + stack.feed_forward) + stack.heads * length**2
        if stack.is_decoder:
            values += (length + self._length) * width + stack.heads * length * self._length
        internals = self._size * rows * values
        if not self._trains:
            cache = 2 * hidden if self._workload.generates and self._decodes(stack) else 0
            return Piece("block", in_decoder=stack.is_decoder, internals=internals, cache=cache)
        if self._family.fp32_encoder_residuals and not stack.is_decoder:
            hidden = 4 * rows * length * width
        # The backward pass keeps the input and the output of each operation, where inference has one of them.
        return Piece("block", "", stack.is_decoder, entry=hidden + encoded, checkpoint=hidden, internals=2 * internals)

    def _table(self, in_decoder: bool) -> list[Piece]:
        anatomy, layout = self._anatomy, self._layout
        if anatomy.table is None:
            return [Piece("table")]
        slices = layout.head.count if anatomy.tied else 1
        if in_decoder:
            return [self._holding(Piece("other", "next", True), anatomy.table, slices=slices)]
        return [self._holding(Piece("table"), anatomy.table, layout.table.count, slices)] * layout.table.count

    def _head(self) -> list[Piece]:
        anatomy, workload, count = self._anatomy, self._workload, self._layout.head.count
        last = anatomy.stacks[-1]
        rows, length = self._tokens(last)
        entry = self._size * rows * length * last.width * self._trains
        if anatomy.head is None:
            place: Literal["previous", "last"] = "previous" if self._family.task_head_follows_blocks else "last"
            rest = Piece("other", place, last.is_decoder, entry=entry)
            return [self._holding(rest, anatomy.rest)] if anatomy.rest.total else []
        positions = 1 if workload.generates else workload.scored_positions or length
        logits = self._size * rows * positions * anatomy.vocabulary * (1 + self._trains)  # And their gradient.
        goes_last = self._family.untied_head_goes_last and not anatomy.tied
        piece = Piece("head", "" if goes_last else "table", last.is_decoder, entry=entry, logits=logits // count)
        slices = [piece if anatomy.tied else self._holding(piece, anatomy.head, count)] * count
        rest = self._holding(Piece("other", "previous", last.is_decoder), anatomy.rest)
        return [*slices[1:], replace(slices[0], joined_logits=logits), rest]

    def pieces(self) -> list[Piece]:
        anatomy, family = self._anatomy, self._family
        # A decoder's own program has its own copy of the table.
        decoder_has_table = family.table_is_decoders or self._layout.two_programs
        pieces = [Piece("table")] if family.table_is_decoders else self._table(in_decoder=False)
        for stack in anatomy.stacks:
            if not (stack.is_decoder and decoder_has_table):
                pieces.append(self._holding(Piece("other", "previous"), stack.before))
        for stack in anatomy.stacks:
            if stack.is_decoder and decoder_has_table:
                pieces += [*self._table(in_decoder=True), self._holding(Piece("other", "next", True), stack.before)]
            block = self._block(stack)
            pieces += [self._holding(block, tensors) for tensors in stack.blocks]
            pieces.append(self._holding(Piece("other", "previous", stack.is_decoder), stack.after))
        return pieces + self._head()


def pieces_of(anatomy: Anatomy, workload: Workload, layout: Layout) -> list[Piece]:
    """They depend on the layout's slice counts and switches, and not on where it puts anything."""
    return _Cutter(anatomy, workload, layout).pieces()


def _spread(counts: tuple[int, ...]) -> list[int]:
    return [ipu for ipu, count in enumerate(counts) for _ in range(count)]


def ipus_of(anatomy: Anatomy, layout: Layout, pieces: list[Piece]) -> list[int]:
    """The IPU of each piece."""
    last, blocks = len(layout.layers) - 1, _spread(layout.layers)
    listed_head = _spread(layout.head.per_ipu or ())
    if family_of(anatomy).table_is_decoders and anatomy.has_decoder:
        decoder_table = head_table = listed_head[0] if listed_head else blocks[anatomy.encoder_layers]
    else:
        decoder_table = head_table = (encoder_ipus(anatomy, layout.layers) or 0) if layout.two_programs else 0
    own = {
        "table": iter(_spread(layout.table.per_ipu or ()) if layout.table.count > 1 else ()),
        "block": iter(blocks),
        "head": iter(listed_head if layout.head.count > 1 else ()),
    }
    ipus: list[int] = []
    for piece in pieces:
        if piece.joins:
            places = {"previous": ipus[-1], "next": decoder_table, "table": head_table, "last": last}
            ipus.append(places[piece.joins])
        else:
            ipus.append(next(own[piece.kind], last if piece.kind == "head" else 0))
    return ipus
