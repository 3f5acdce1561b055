"""What a command starts, and how."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from diagnose.jobs.launching.words import Word

Tool = Literal["trl", "axolotl", "llamafactory"]


@dataclass(frozen=True)
class Start:
    cwd: Path
    environment: Mapping[str, str] = field(default_factory=dict)  # What the command adds to ours.
    slurm: Mapping[str, str] = field(default_factory=dict)  # The options of sbatch and srun.
    is_slurm_step: bool = False
    script: str | None = None  # Or the config of a tool.
    module: str | None = None
    tool: Tool | None = None
    stage: str | None = None  # Such as the `dpo` of `trl dpo`.
    arguments: Sequence[Word] = ()
    python: str | None = None  # The interpreter, if the command gives its path.
    launcher: str | None = None
    processes: int | None = None  # On all machines.
    machines: int = 1
    takes_all_gpus: bool = False  # One process for each, however many there are.
    rank_option: str | None = None  # The launcher puts it before the job's own arguments.
    accelerate: Mapping[str, str] = field(default_factory=dict)  # The options of `accelerate launch`.
    launcher_file: str | None = None
    notes: Sequence[str] = ()  # How a rehearsal differs from what was written.
