"""Has the kernel confine a rehearsal, which is what stops native code, and proves that it does."""

import importlib.util
import os
import sys
from functools import cache
from pathlib import Path

import psutil

from diagnose.rehearsal.guard.line import Line
from diagnose.rehearsal.guard.self_test import decoys
from diagnose.system import confinement
from diagnose.system.confinement import Bounds
from diagnose.system.scratch import decoy_folder


@cache
def bounds_of(scratch: Path) -> Bounds:
    """The programs are those that multiprocessing and torch need for workers. They are confined too."""
    programs = [sys.executable, psutil.Process().exe()]  # These differ in a framework build on macOS.
    if (torch := importlib.util.find_spec("torch")) and torch.origin:
        programs.append(os.path.join(os.path.dirname(torch.origin), "bin", "torch_shm_manager"))
    return Bounds(str(scratch), sorted(set(map(os.path.realpath, programs))))


def confine(folder: Path, line: Line, allows_unguarded: bool) -> bool:
    """For the rehearsal in `folder`. Returns whether all holds, and raises OSError if it must and does not."""
    os.chdir(folder)
    with decoys(decoy_folder(folder.parent) / folder.name) as find_holes:
        confinement().confine(bounds_of(folder.parent), line.reach_judge)
        holes = find_holes()
    line.begin()
    if holes and not allows_unguarded:
        raise OSError(
            f"this system cannot keep native code from {' or '.join(holes)}. "
            "Pass --allow-unguarded to accept that risk, or --static to only read the source"
        )
    return not holes
