"""Anatomies and pipelines, built without any training library."""

from diagnose.memory.ipu.records import Anatomy, ConfigUse, Pipeline, Stack, Tensors, Workload
from diagnose.memory.ipu.review import Review

TRAINING = Workload("train", 1, 128, 128)
INFERENCE = Workload("inference", 1, 128, 128)
GENERATION = Workload("inference", 1, 128, 128, generates=True)


def tensors(total, largest=None):
    return Tensors(total, total, largest or total)


def anatomy(model_type, encoder, decoder=0, *, width=512, vocabulary=250_112, tied=False, head=True):
    """With the defaults and 8 + 8 layers, it is close to mT5-small."""

    def stack(layers, matrices, is_decoder):
        blocks = [tensors(matrices * width**2, 2 * width**2)] * layers
        return Stack(blocks, width, 2 * width, 6, after=tensors(width), is_decoder=is_decoder)

    table = tensors(vocabulary * width)
    stacks = [stack(encoder, 9, False), *([stack(decoder, 12, True)] if decoder else [])]
    rest = Tensors() if head else tensors(2 * width)
    return Anatomy(model_type.upper(), model_type, stacks, vocabulary, table, table if head else None, tied, rest)


MT5 = anatomy("mt5", 8, 8)
NAIVE = {"layers_per_ipu": [0, 8, 8, 0], "gradient_accumulation_steps": 128}
PUBLISHED = NAIVE | {
    "serialized_embedding_splits_per_ipu": [4, 4, 0, 0],
    "projection_serialization_factor": 4,
    "optimizer_state_offchip": True,
}


def review(given, model=MT5, *workloads, changes=(), available=None, **options):
    config = ConfigUse(given, list(changes))
    return Review(Pipeline(model, config, list(workloads or [TRAINING]), available=available), config, **options)
