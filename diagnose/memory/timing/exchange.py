"""What the ranks of a job send each other."""

from diagnose.records.sharding import Ranks

_QUANTIZED_BYTES = 0.5


def sent_bytes(ranks: Ranks, count: int, batches: float, is_quantized: bool = False) -> float:
    """By each rank in one optimizer step of so many batches, around a ring."""
    counts, sharding = ranks.counts, ranks.sharding
    is_sharded = sharding.method != "ddp" and sharding.stage >= 2
    # Under plain mixed precision the gradients are as wide as the weights. FSDP and ZeRO send the half type.
    element = 2 if ranks.is_mixed and sharding.method != "ddp" else counts.element_size
    trained = counts.trainable * element
    if not is_sharded:  # An all-reduce passes the gradients around twice.
        return 2 * trained * (count - 1) / count
    weights = trained + (counts.total - counts.trainable) * (_QUANTIZED_BYTES if is_quantized else element)
    gathered = 2 * weights * batches if sharding.stage == 3 else trained if sharding.method == "zero" else weights
    reduced = trained * (batches if sharding.method == "zero" else 1)
    return (gathered + reduced) * (count - 1) / count
