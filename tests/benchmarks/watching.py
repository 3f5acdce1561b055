"""Measures a real run from outside."""

import time
from contextlib import suppress

import psutil

from diagnose.memory.host.reading import own_bytes, proportional_bytes


def anonymous_bytes(pid):
    """Of a process and all its descendants, with shared pages counted once. 0 once it has ended."""
    try:
        root = psutil.Process(pid)
        family = [root, *root.children(recursive=True)]
    except psutil.Error:
        return 0
    total = 0
    for member in family:
        with suppress(psutil.Error):
            total += proportional_bytes(member) if len(family) > 1 else own_bytes(member)
    return total


def peak_until_it_ends(process):
    peak = 0
    while process.poll() is None:
        peak = max(peak, anonymous_bytes(process.pid))
        time.sleep(0.02)
    return peak
