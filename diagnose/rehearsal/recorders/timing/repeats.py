"""How often the full run comes to a place in the job's own loops, from the few turns that were traced."""

import math
from collections.abc import Sequence, Set
from typing import NamedTuple

from diagnose.records.evidence import Site
from diagnose.rehearsal.recorders.optimization.cadence import Level, Place

_ENDLESS = 1_000_000  # Stands for an unknown length, which cancels out between two places in the same loop.


class Repeats(NamedTuple):
    times: float
    is_known: bool = True  # Otherwise `times` only compares places.
    may_end_early: bool = False


def _turns(seen: Sequence[Level], holds_branch: bool) -> float:
    """Of one loop, those that come to the place."""
    level, loop = seen[0], seen[0].loop
    length = _ENDLESS if loop.length is None else loop.length
    if level.branches:
        return length / max(math.prod(each.interval for each in level.branches), 1)
    turns = sorted({each.turn for each in seen if each.loop is loop})
    if holds_branch or len(turns) == loop.turns:  # A periodic branch further in is forced only once.
        return length
    if loop.turns == loop.length or turns == [1]:
        return len(turns)
    return length / (turns[-1] - [0, *turns][-2])


def repeats_of(calls: Sequence[Place], loops_with_exit: Set[Site]) -> Repeats:
    first = calls[0].levels
    alike = [call.levels for call in calls if len(call.levels) == len(first)]
    times = float(sum(levels == first for levels in alike))  # A library may make several calls for one of the job's.
    for depth in range(len(first)):
        times *= _turns([levels[depth] for levels in alike], any(level.branches for level in first[depth + 1 :]))
    is_known = all(level.loop.length is not None for level in first)
    return Repeats(times, is_known, any(level.site in loops_with_exit for level in first))
