"""Reads one mode of a config against a model: the Layout that it means, or the rules that it breaks."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from diagnose.memory.ipu.families import family_of
from diagnose.memory.ipu.fields import WILDCARD, Values, Violation, length_violation, named, slicing_fields
from diagnose.memory.ipu.records import Anatomy, Mode, Workload


@dataclass(frozen=True)
class Slicing:
    count: int = 1
    per_ipu: tuple[int, ...] | None = None  # None where the model decides.
    field: str = ""  # The one that asked for it.


@dataclass(frozen=True)
class Layout:
    layers: tuple[int, ...]
    table: Slicing = Slicing()
    head: Slicing = Slicing()
    offchip: bool = False
    checkpoints: bool = False
    moment_shards: int = 1
    packed_blocks: bool = False  # Their weights take four bits.
    two_programs: bool = False  # Generation compiles the encoder and the decoder apart.


def is_power_of_two(number: int) -> bool:
    return number > 0 and number & (number - 1) == 0


def expand(layers: list[int], ipus: int, total: int) -> tuple[int, ...]:
    """Wildcards share what is left equally, and the last one also takes the remainder."""
    if ipus == 1:
        return (total,)
    layers = layers * ipus if layers == [WILDCARD] else layers
    wild = [ipu for ipu, count in enumerate(layers) if count == WILDCARD]
    left = max(total - sum(layers) - len(wild), 0)
    share, remainder = divmod(left, len(wild) or 1)
    return tuple(share + remainder * (ipu == wild[-1]) if ipu in wild else count for ipu, count in enumerate(layers))


def encoder_ipus(anatomy: Anatomy, layers: tuple[int, ...]) -> int | None:
    """How many IPUs the encoder's program takes, if the layers can be cut there."""
    totals = enumerate(itertools.accumulate(layers), 1)
    return max((n for n, total in totals if total == anatomy.encoder_layers and is_power_of_two(n)), default=None)


def _slicing(values: Values, factor: str, splits: str) -> Slicing:
    """Both can be set once the config exists. The factor then decides."""
    if values[splits] and values[factor] in (None, sum(values[splits])):
        return Slicing(sum(values[splits]), tuple(values[splits]), splits)
    return Slicing(values[factor] or 1, None, factor)


def _slicings(anatomy: Anatomy, values: Values, mode: Mode) -> tuple[Slicing, Slicing]:
    family, whole = family_of(anatomy), Slicing()
    table, head = (_slicing(values, *names) for names in slicing_fields(mode))
    if anatomy.table is None or family.slicing == "none":
        return whole, whole
    if family.slicing == "split lists":
        return table, head if anatomy.head else whole
    if family.slicing == "projection":
        splits = slicing_fields(mode)[1][1]
        listed = values[splits]
        return whole, Slicing(max(head.count, sum(listed)), tuple(listed), splits) if listed else head
    factor = _slicing(values, *slicing_fields("train")[0])
    if anatomy.head is None:
        return factor, whole
    return factor if family.generic and not anatomy.tied else whole, factor


def layout_of(anatomy: Anatomy, values: Values, workload: Workload) -> Layout:
    mode = workload.mode
    switches = values[named(mode, "parallelize_kwargs")] or {}
    return Layout(
        expand(values[named(mode, "layers_per_ipu")], values[named(mode, "ipus_per_replica")], anatomy.layers),
        *_slicings(anatomy, values, mode),
        offchip=values["optimizer_state_offchip"],
        checkpoints=values["recompute_checkpoint_every_layer"],
        moment_shards=values["replication_factor"] if values["replicated_tensor_sharding"] else 1,
        packed_blocks=bool(switches.get("use_group_quantized_linears")),
        two_programs=workload.generates and anatomy.has_decoder and not switches.get("use_cond_encoder"),
    )


def _layer_violations(anatomy: Anatomy, values: Values, mode: Mode, layout: Layout) -> Iterator[Violation]:
    field = named(mode, "layers_per_ipu")
    is_read = values[named(mode, "ipus_per_replica")] > 1 and values[field] != [WILDCARD]
    if is_read and (violation := length_violation(values, mode, "layers_per_ipu")):
        yield violation
    elif sum(layout.layers) != anatomy.layers:
        parts = f" ({' + '.join(str(len(stack.blocks)) for stack in anatomy.stacks)})" * (len(anatomy.stacks) > 1)
        message = f"`{field}` is {values[field]}, which places {sum(layout.layers)} layers"
        yield Violation(field, "total", f"{message}, and the model has {anatomy.layers}{parts}.")


def _slicing_violations(anatomy: Anatomy, layout: Layout) -> Iterator[Violation]:
    family, table, head = family_of(anatomy), layout.table, layout.head
    for slicing in dict.fromkeys((table, head)):
        field, spread = slicing.field, slicing.per_ipu or ()
        is_tied_apart = anatomy.tied and (slicing.count > 1 if slicing is table else spread)
        if spread and family.slicing == "training factor":
            message = f"`{field}` works only for mT5. {anatomy.class_name} needs `embedding_serialization_factor`."
            yield Violation(field, "unsupported", message)
        elif spread and len(spread) != len(layout.layers):
            message = f"`{field}` is {list(spread)}, and needs one entry for each of the {len(layout.layers)} IPUs."
            yield Violation(field, "length", message)
        elif family.slicing == "split lists" and is_tied_apart:
            message = f"`{field}` would cut up the embedding table, which the head is tied to."
            yield Violation(field, "tied", f"{message} Only `projection_serialization_factor` may slice it.")
        elif family.slicing == "projection" and sum(map(bool, spread)) > 1:
            message = f"`{field}` spreads the head over several IPUs, and Whisper's tied head must sit on one."
            yield Violation(field, "tied", message)
        elif anatomy.vocabulary % slicing.count and not family.pads_vocabulary:
            message = f"`{field}` makes {slicing.count} slices, which do not divide the vocabulary"
            yield Violation(field, "indivisible", f"{message} of {anatomy.vocabulary:,}.")


def _generation_violations(anatomy: Anatomy, layout: Layout) -> Iterator[Violation]:
    field, cut = "inference_layers_per_ipu", encoder_ipus(anatomy, layout.layers)
    if len(layout.layers) < 2:
        message = "Generation runs the encoder and the decoder on separate IPUs, so `inference_ipus_per_replica` and "
        yield Violation(field, "one-program", f"{message}`{field}` need at least 2.")
    elif cut is None:
        message = (
            f"For generation, the encoder's {anatomy.encoder_layers} layers must have the first 1, 2, 4, 8, ... IPUs "
            f"to themselves, and `{field}` comes to {list(layout.layers)}."
        )
        yield Violation(field, "shared-ipu", message)
    else:
        for slicing, other, side in ((layout.table, slice(cut, None), "de"), (layout.head, slice(cut), "en")):
            if any((slicing.per_ipu or ())[other]):
                message = f"`{slicing.field}` puts slices on the {side}coder's IPUs, which generation does not allow."
                yield Violation(slicing.field, "wrong-side", message)


def model_violations(anatomy: Anatomy, values: Values, workload: Workload) -> list[Violation]:
    layout = layout_of(anatomy, values, workload)
    found = [*_layer_violations(anatomy, values, workload.mode, layout), *_slicing_violations(anatomy, layout)]
    return found or list(_generation_violations(anatomy, layout) if layout.two_programs else ())
