"""The hardware that a launched job gets: what it asks Slurm for, or the GPUs of this machine."""

import os
import re
import subprocess
from contextlib import suppress

from diagnose.jobs.launcher import listed_gpus
from diagnose.jobs.launching import slurm
from diagnose.jobs.launching.start import Start
from diagnose.memory.device.choice import presets
from diagnose.memory.device.hardware import Hardware


def allocated_hardware(start: Start) -> Hardware:
    if not start.slurm:
        return Hardware()
    asked = slurm.allocation_of(start.slurm)
    kind = (asked.gpu_type or "").lower().replace("rtx_", "rtx")
    parts = [] if "|" in kind else [re.sub(r"(?<=\d)gb?$", "", each) for each in re.split(r"[\W_]+", kind)]
    known = [name for name in presets() if set(name.split("-")) <= set(parts)]
    return Hardware(max(known, key=len, default=None), ram=f"{asked.ram >> 10}KiB" if asked.ram else None)


def gpus_here() -> int | None:
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return listed_gpus(listed)
    with suppress(OSError, subprocess.SubprocessError):
        answer = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=10).stdout
        return len(re.findall(r"^GPU ", answer, re.MULTILINE)) or None
    return None
