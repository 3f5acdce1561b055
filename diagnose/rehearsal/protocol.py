"""The messages between the command and the rehearsal server: JSON objects.

Those on one line, separated by tabs, run side by side.
"""

from dataclasses import dataclass, field
from typing import Any, TypeVar

from diagnose.jobs.overrides import Overrides
from diagnose.memory.device.target import Target
from diagnose.memory.device.trace import Trace
from diagnose.memory.host.record import SampledRun, Sampling
from diagnose.memory.ipu.records import Outline
from diagnose.records import plain
from diagnose.records.evidence import Evidence
from diagnose.records.likeness import Likeness
from diagnose.records.sharding import Launch
from diagnose.rehearsal.modes import ModeName

REVIVE = "__diagnose_revive__"  # A builtin in the rehearsal of a live Trainer.
SNAPSHOT_FILE = "trainer.pickle"  # It lies beside that script.


@dataclass
class Request:
    entry: str
    code: dict[str, str]  # Plain Python by file, possibly patched.
    interactive: bool
    arguments: list[str]
    cwd: str
    imports: list[str]
    mode: ModeName
    timeout: float
    substitutes: dict[str, str] = field(default_factory=dict)
    target: Target | None = None
    other_cards: list[Target] = field(default_factory=list)  # The reply says for which of them it holds too.
    threads: int | None = None
    sampling: Sampling | None = None
    ram_cap: int | None = None  # The job is killed beyond it, as in a container.
    overrides: Overrides = field(default_factory=Overrides)
    launch: Launch | None = None
    is_recipe: bool = False  # The script was generated from a config.
    is_for_keras: bool = False
    trusts_remote_code: bool = False
    refuses_remote_code: bool = False
    allows_unguarded: bool = False  # The job runs even where the kernel cannot confine it.
    files: dict[str, str] = field(default_factory=dict)  # What the job is to find in them, in Base64.
    module: str | None = None  # The entry's name, if it runs as with `python -m`.
    search_path: list[str] = field(default_factory=list)  # By default, the entry's folder.
    environment: dict[str, str] = field(default_factory=dict)  # What its command sets.
    rank_variables: dict[str, str] = field(default_factory=dict)  # What a launcher would tell its first process.
    has_ranks: bool = False  # One does launch it.

    @property
    def ranks(self) -> int:
        """The processes that share the data."""
        return int(self.rank_variables.get("WORLD_SIZE", 1))


@dataclass
class Reply:
    evidence: Evidence
    internal_error: str | None = None
    trace: Trace | None = None
    sampled: SampledRun | None = None
    outline: Outline | None = None
    likeness: Likeness | None = None


M = TypeVar("M", Request, Reply)


def encode(message: Request | Reply) -> bytes:
    return plain.dumps(message)


def decode(kind: type[M], data: bytes) -> M:
    return plain.loads(kind, data)


def saved_tensor(*_: Any) -> None:
    """Only its name is used. A snapshot holds it for each tensor, and its reader puts its own in that place."""
