"""Stand-ins for optimum-graphcore and PopTorch, which need IPUs. They refuse no config: the rules judge that."""

import sys

from diagnose.rehearsal.adapters.graphcore.packages import Packages
from diagnose.rehearsal.core import Hooks
from diagnose.rehearsal.extension import Rehearsal


def install(_: Hooks, rehearsal: Rehearsal) -> None:
    sys.meta_path.insert(0, Packages(rehearsal.code, rehearsal.events))
