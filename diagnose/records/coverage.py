"""What a probe says of a job in which it found nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

from diagnose.records.result import Status


@dataclass(frozen=True)
class Coverage:
    """A probe's status if it has no finding."""

    status: Status
    reason: str | None = None
    details: Sequence[str] = ()
    fault: str | None = None  # One that its figures show. Unless a rule reports it too, the engine lets nothing pass.
