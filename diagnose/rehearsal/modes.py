"""The kinds of rehearsal, as data: which stand-ins, which limits and which recorder."""

from dataclasses import dataclass, replace
from enum import Enum
from typing import Literal

from diagnose.records.sizes import MIB

UNLIMITED = 2**62
DEFAULT_TIMEOUT = 120.0  # Seconds for each rehearsal.


class ModeName(Enum):
    TWIN = "twin"  # Each model is a twin: of the same class, with a few narrow layers. Data and loops are cut.
    FULL_SHAPE = "full shape"  # Models have their real shape. Data and loops are cut elsewhere than with twins.
    FULL_LENGTH = "full length"  # Twins, with every row and every turn of every loop.
    RESTARTED = "restarted"  # As with twins, but the job is interrupted after a save and started again.
    RESTARTED_FULL_SHAPE = "restarted at full shape"
    TRACE = "trace"  # Weightless models run as the target would run them, on the worst batch.
    SAMPLED = "sampled"  # Weightless models, and the real data pipeline on a share of the data.
    OUTLINE = "outline"  # Weightless models, which are described for IPUs and never run.
    UNCHANGED = "unchanged"  # No stand-in but for the devices. For jobs that are known to be tiny.


@dataclass(frozen=True)
class Mode:
    recorder: Literal["training", "device", "host", "outline"]
    weights: Literal["real", "random", "none"]
    # A "sample" keeps the data's true length. A "share" is a smaller data set, which the job reads as it is written to.
    data: Literal["whole", "sample", "share"] = "sample"
    shrinks_models: bool = False
    most_parameters: int = UNLIMITED  # Of modules that have no twin. Beyond it, all go weightless.
    runs_models: bool = True
    judges_target: bool = False
    imitates_target: bool = False  # Its kernels, its mixed precision and its other ranks.
    finds_worst_batch: bool = False
    restarts: bool = False
    workers: int = 0  # Of each DataLoader.
    training_turns: int = UNLIMITED
    inference_turns: int = UNLIMITED
    loop_seconds: float = UNLIMITED  # A model of the job's own has no twin, so its loops are also cut by time.
    micro_batches: int = UNLIMITED  # Of each optimizer step.
    evaluation_batches: int = UNLIMITED
    new_tokens: int = 3
    batch_rows: int = UNLIMITED
    batch_tokens: int = UNLIMITED
    sample_rows: int = UNLIMITED
    sample_bytes: int | None = None  # Of a big file that the job reads by itself.
    shuffled_rows: int = 100_000  # At a time.

    @property
    def cuts_loops(self) -> bool:
        return self.training_turns < UNLIMITED

    @property
    def trims_batches(self) -> bool:
        return self.batch_rows < UNLIMITED


# The limits differ between TWIN and FULL_SHAPE, so a failure that one of them caused does not repeat exactly.
MODES = {
    ModeName.TWIN: Mode(
        "training", "random", shrinks_models=True, most_parameters=40_000_000, judges_target=True,
        training_turns=3, inference_turns=16, loop_seconds=4.0, micro_batches=1, evaluation_batches=6,
        batch_rows=8, batch_tokens=512, sample_rows=2000, sample_bytes=2 * MIB,
    ),
    ModeName.FULL_SHAPE: Mode(
        "training", "random", most_parameters=200_000_000, judges_target=True,
        training_turns=2, inference_turns=24, loop_seconds=4.0, micro_batches=1, evaluation_batches=4,
        batch_rows=32, batch_tokens=1024, sample_rows=20000, sample_bytes=8 * MIB,
    ),
    ModeName.FULL_LENGTH: Mode(
        "training", "random", shrinks_models=True, most_parameters=40_000_000, judges_target=True
    ),
    # Only from the second micro-batch on do gradients lie beside the activations.
    # The tokens are the prompt, a step that still frees the prompt's tensors, and two that are alike.
    ModeName.TRACE: Mode(
        "device", "none", imitates_target=True, finds_worst_batch=True,
        training_turns=2, inference_turns=3, micro_batches=2, evaluation_batches=2, new_tokens=4,
        sample_rows=400, sample_bytes=2 * MIB,
    ),
    # Further workers are counted as copies of these, and the shuffled order is counted apart.
    ModeName.SAMPLED: Mode(
        "host", "none", "share", workers=4,
        training_turns=1, micro_batches=1, evaluation_batches=4, new_tokens=1, sample_bytes=MIB, shuffled_rows=2000,
    ),
    ModeName.OUTLINE: Mode("outline", "none", runs_models=False, training_turns=2, inference_turns=3, sample_rows=400),
    ModeName.UNCHANGED: Mode("training", "real", "whole", new_tokens=UNLIMITED),
}  # fmt: skip
MODES[ModeName.RESTARTED] = replace(MODES[ModeName.TWIN], restarts=True)
MODES[ModeName.RESTARTED_FULL_SHAPE] = replace(MODES[ModeName.FULL_SHAPE], restarts=True)
