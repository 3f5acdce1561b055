"""How a kernel keeps a process, and all that it starts, from changing anything outside one folder."""

import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

SHARED_MEMORY = "/dev/shm"  # Linux keeps semaphores and shared memory there, as files.


@dataclass(frozen=True)
class Bounds:
    folder: str  # The only one in which files may change. Its path holds no links.
    programs: Sequence[str]  # The only ones that may be started.


class Change(Enum):
    CREATE = auto()  # Fails if the name is taken.
    REPLACE = auto()  # The name is given to another file.
    REMOVE = auto()
    OVERWRITE = auto()
    EDIT = auto()  # What the file holds is kept.
    METADATA = auto()


@dataclass(frozen=True)
class FileAttempt:
    change: Change
    path: str  # Absolute, with its links in it.
    locate: Callable[[], str]  # Where that path leads now, for the process that gave it.
    may_create: bool


@dataclass(frozen=True)
class ProgramAttempt:
    path: str


@dataclass(frozen=True)
class ConnectionAttempt:
    host: str  # An IP address, the real path of a Unix socket, or "@" and an abstract name.
    port: int | None = None


@dataclass(frozen=True)
class ListenAttempt:
    pid: int
    descriptor: int


@dataclass(frozen=True)
class SignalAttempt:
    pid: int  # Negative for a group.


Attempt = FileAttempt | ProgramAttempt | ConnectionAttempt | ListenAttempt | SignalAttempt
# None lets the call go on. With a number it has no effect, and fails with that errno, or seems to succeed with 0.
Ruling = Callable[[Attempt], int | None]


class Confinement:
    """Confines nothing. No subclass says whether it worked, so the caller must test that."""

    def confine(self, bounds: Bounds, reach_judge: Callable[[], socket.socket]) -> None:
        """Confine this process for good. `reach_judge` connects to `serve` in an ancestor that is not confined."""

    def serve(self, channel: socket.socket, judge: Ruling, stop: int) -> None:
        """Answer the kernel's questions about a confined process, until the descriptor `stop` is readable."""
