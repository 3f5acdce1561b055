"""Jobs that run out of RAM with their model and all of their data, predicted from growing samples of it."""

import random
from pathlib import Path

from diagnose.probe import Probe, Sampled
from diagnose.records.sizes import MIB

from ..shared import example_of
from . import (
    batch_too_large,
    data_in_memory,
    gathered_predictions,
    loop_accumulates,
    model_too_big,
    saving_copy,
    shuffle_order,
    weights_reread,
    worker_copies,
)
from .coverage import coverage
from .pictures import pictures
from .summary import summarise

_RULES = (
    *(data_in_memory, worker_copies, shuffle_order, gathered_predictions, loop_accumulates),
    *(model_too_big, batch_too_large, saving_copy, weights_reread),
)
_EXAMPLE_LINES = 150_000


def _write_corpus(folder: Path) -> None:
    chance = random.Random(0)
    words = [f"w{number}" for number in range(100)]
    with open(folder / "corpus.txt", "w", encoding="ascii") as corpus:
        corpus.writelines(" ".join(chance.choices(words, k=50)) + "\n" for _ in range(_EXAMPLE_LINES))


PROBE = Probe(
    "host_memory",
    [module.RULE for module in _RULES],
    coverage,
    example_of(__name__),
    sampled=Sampled(summarise, _write_corpus, example_room=256 * MIB),
    pictures=pictures,
)
