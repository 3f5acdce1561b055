"""The bytes of a model's state on each rank and in RAM, by formula.

For ZeRO in half precision with every weight trained, these are DeepSpeed's published estimates.
"""

from diagnose.records.sharding import Counts, Sharding

_FP32, _MOMENTS = 4, 8
_AUTO_PREFETCH = 0.9
SPARE_RAM = 1.5  # DeepSpeed's own allowance on its figures for RAM.


def zero_states(sharding: Sharding, counts: Counts, ranks: int, is_mixed: bool) -> dict[str, int]:
    size, stage = 2 if is_mixed else _FP32, sharding.stage
    shards = ranks if stage else 1
    # In half precision, the optimizer has a float32 copy of the weights and of their gradients.
    optimizer = counts.trainable * (_MOMENTS + 2 * _FP32 * is_mixed) // shards
    weights, gradients = counts.total * size, counts.trainable * size
    if stage == 3:  # Its 18 bytes count the gradients once, in float32.
        weights, gradients = weights // ranks, 0 if is_mixed else gradients // ranks
    elif stage == 2:
        gradients //= ranks
    return {
        "weights": 0 if sharding.offloads_weights else weights,
        "weight_copies": 2 * size * counts.largest_layer if stage == 3 else 0,
        "gradients": 0 if sharding.offloads_optimizer and stage > 1 else gradients,
        "optimizer": 0 if sharding.offloads_optimizer else optimizer,
    }


def zero_buckets(sharding: Sharding, counts: Counts, is_mixed: bool) -> int:
    """The buffers for communication, which the published estimates leave out. "auto" is as transformers sets it."""
    square = counts.width**2
    reducing = square if sharding.reduce_bucket is None else sharding.reduce_bucket
    prefetching = int(_AUTO_PREFETCH * square) if sharding.prefetch_bucket is None else sharding.prefetch_bucket
    elements = {2: reducing * (1 + sharding.overlaps), 3: reducing + min(prefetching, counts.total)}
    return elements.get(sharding.stage, 0) * (2 if is_mixed else _FP32)


def offloaded(sharding: Sharding, counts: Counts, ranks: int, machines: int) -> int:
    """What offload takes of each machine's RAM."""
    if sharding.on_disk:
        return 0
    optimizer = counts.trainable * (2 * _FP32 + _MOMENTS) * sharding.offloads_optimizer
    frozen = (counts.total - counts.trainable) * counts.element_size
    weights = (2 * counts.total if sharding.method == "zero" else frozen) * sharding.offloads_weights
    # Below stage 3, DeepSpeed also allows for each rank loading the whole model.
    loads_whole = sharding.method == "zero" and sharding.stage < 3 and sharding.offloads
    copies = counts.total * counts.element_size * (ranks // machines) * loads_whole
    return max((optimizer + weights) // (1 if sharding.within_machine else machines), copies)


def estimated_states(sharding: Sharding, counts: Counts, ranks: int, is_mixed: bool, accumulates: bool) -> int:
    """On each rank, with AdamW. For DDP and FSDP this only decides what is worth tracing or suggesting."""
    if sharding.method == "zero":
        return sum(zero_states(sharding, counts, ranks, is_mixed).values()) + zero_buckets(sharding, counts, is_mixed)
    size = counts.element_size
    if sharding.method == "ddp" or not sharding.stage:  # Its buckets are a second copy of the gradients.
        return counts.total * size + counts.trainable * size * (3 + (ranks > 1))
    trained, computed = (_FP32, 2) if is_mixed else (size, size)  # accelerate keeps trained shards in float32.
    shards = (counts.total - counts.trainable) * size + 4 * counts.trainable * trained
    gathered = computed * (counts.total if sharding.stage == 2 else 0) + 2 * computed * counts.largest_unit
    unreduced = counts.trainable * computed * accumulates  # Between steps, gradients are not reduced.
    return (0 if sharding.offloads else shards // ranks) + gathered + unreduced
