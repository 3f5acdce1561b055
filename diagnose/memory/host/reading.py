"""Reads how much RAM processes hold, and how much there is. Mapped files do not count: the kernel can drop them."""

from contextlib import suppress

import psutil

from diagnose.system import SYSTEM


def own_bytes(process: psutil.Process) -> int:
    """One process's anonymous memory, from a cheap counter."""
    if (counted := SYSTEM.own_bytes(process.pid)) is not None:
        return counted
    info = process.memory_info()
    return int(info.rss - getattr(info, "shared", 0))


def own_bytes_while_alive(process: psutil.Process) -> int:
    """0 once it has ended."""
    try:
        return own_bytes(process)
    except psutil.Error:
        return 0


def proportional_bytes(process: psutil.Process) -> int:
    """As `own_bytes`, but pages shared with forked workers are divided among them, if the system can tell."""
    return SYSTEM.proportional_bytes(process.pid) or _unique_bytes(process)


def private_bytes(process: psutil.Process) -> int:
    """What a forked worker holds beyond its parent."""
    return SYSTEM.private_bytes(process.pid) or _unique_bytes(process)


def _unique_bytes(process: psutil.Process) -> int:
    if SYSTEM.lets_psutil_walk_pages:
        with suppress(psutil.AccessDenied):
            return int(process.memory_full_info().uss)
    return own_bytes(process)


def installed_bytes() -> int:
    return int(psutil.virtual_memory().total)


def ram_limit() -> int:
    """This machine's RAM, or the tightest cgroup limit on this process."""
    return min([installed_bytes(), *SYSTEM.memory_limits()])


def available_bytes() -> int:
    return min(int(psutil.virtual_memory().available), ram_limit())
