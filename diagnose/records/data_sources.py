"""How a generated script tells the rehearsal which data a config names."""

from dataclasses import dataclass, field
from typing import Any, Literal

KIT = "__diagnose_kit__"  # A builtin in the rehearsal of a config.

Excess = Literal["truncate", "drop", "keep answers"]  # What becomes of a row that is too long.
Method = Literal["SFT", "DPO", "KTO", "Reward", "GRPO", "RLOO"]  # As TRL names its trainers.


@dataclass(frozen=True)
class DataSource:
    path: str  # A Hub name, a folder, or a file.
    name: str | None = None
    split: str = "train"
    files: Any = None
    limit: float | None = None  # Rows, or below 1 their share.
    columns: dict[str, str] = field(default_factory=dict)  # Its own names, by ours.
    is_optional: bool = False  # The split may not exist.
    missing: str | None = None  # Why only a stand-in can supply it.
