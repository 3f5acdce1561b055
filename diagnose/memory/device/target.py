"""The device that a job is meant to run on."""

from dataclasses import dataclass
from typing import Literal

from diagnose.records.sizes import GIB, MIB

Kind = Literal["cpu", "cuda", "mps", "ipu"]

DEFAULT_CONTEXT = GIB // 2
OLDEST_FOR_TRITON = (7, 0)  # A compute capability.
IPU_CAPACITY = 897 * MIB  # 1,472 tiles of 624 KiB.


@dataclass(frozen=True)
class Rates:
    """A GPU's peaks, as its maker gives them: operations a second for matrix products, and bytes a second."""

    float32: float
    tf32: float
    float16: float
    bfloat16: float
    bandwidth: float
    link: float  # To another GPU, in one direction.
    host_link: float
    is_power_limited: bool = False
    is_measured: bool = False  # The constants of the time estimate were fitted on runs of this card.


@dataclass(frozen=True)
class Target:
    kind: Kind
    name: str
    memory: int | None = None  # A GPU's own memory, or else the machine's RAM.
    torch_version: tuple[int, int] = (2, 13)
    capability: tuple[int, int] = (8, 0)  # It decides CUDA's attention kernel and cuBLAS workspace.
    context: int = 0  # What CUDA's driver takes of `memory`.
    working_set: int | None = None  # Metal's recommendedMaxWorkingSetSize.
    count: int | None = None  # How many of them there are, if the user said.
    is_here: bool = False  # It is this machine's own GPU.
    rates: Rates | None = None  # Without them, no time is predicted.
