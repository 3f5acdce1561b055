"""The machine that a job's RAM is judged for."""

from dataclasses import dataclass

from diagnose.memory.device.target import Target
from diagnose.records.result import LimitSource


@dataclass(frozen=True)
class Machine:
    ram: int
    source: LimitSource


def machine_for(target: Target | None, given: int | None) -> Machine:
    """The memory of a Mac or a CPU is its machine's RAM."""
    from diagnose.memory.host.reading import installed_bytes, ram_limit  # `--static` has no need of psutil.

    if given:
        return Machine(given, "given")
    if target and target.memory and target.kind == "mps":
        return Machine(target.memory, "device")
    if target and target.memory and target.kind == "cpu" and target.memory != installed_bytes():
        return Machine(target.memory, "device")
    return Machine(ram_limit(), "this machine")
