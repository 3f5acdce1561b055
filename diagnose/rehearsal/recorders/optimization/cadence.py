"""Works out how often a line of the job's own loops runs in the full run, from the few turns that were rehearsed."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from diagnose.records.evidence import Evidence, PeriodicBranch, Site
from diagnose.rehearsal.core import JobCode
from diagnose.rehearsal.core.loops import Loop

MOST_CALLS = 2000  # Of each kind that are kept. Only a rehearsal at full length has more.


@dataclass(frozen=True)
class Level:
    """One of the loops around a call."""

    loop: Loop
    turn: int
    site: Site | None  # None if it is not known which loop of the source this is.
    branches: tuple[PeriodicBranch, ...]  # Between it and the next loop, or the call.


@dataclass(frozen=True)
class Place:
    stack: tuple[Site, ...]
    levels: tuple[Level, ...]

    @property
    def site(self) -> Site | None:
        return self.stack[-1] if self.stack else None

    @property
    def branch(self) -> PeriodicBranch | None:
        return next((branch for level in reversed(self.levels) for branch in level.branches), None)

    def since(self, earlier: "Place") -> tuple[Level, ...]:
        """Without the loops that make their optimizer anew in each turn, such as the folds of a cross-validation."""
        return tuple(level for level in self.levels if all(level.loop is not each.loop for each in earlier.levels))


@dataclass(frozen=True)
class Count:
    total: int
    in_outer_turn: int | None  # In each turn of the outermost loop. None if a loop inside that may be left early.
    is_limit: bool
    depth: int


class Places:
    def __init__(self, evidence: Evidence, code: JobCode, loops: Callable[[], Sequence[Loop]]) -> None:
        self._evidence, self._branches, self._code, self._loops = evidence, evidence.branches, code, loops

    def here(self) -> Place:
        stack, loops = self._code.stack(), self._loops()
        around: list[tuple[Site, list[PeriodicBranch]]] = []
        for site in stack:
            spans = {
                first for file, first, last in self._code.loop_spans if file == site.file and first <= site.line <= last
            }
            branches = {
                b.site.line: b
                for b in self._branches
                if b.site.file == site.file and b.site.line < site.line <= b.last_line
            }
            for line in sorted({*spans, *branches}):
                if line in spans:
                    around.append((Site(site.file, line), []))
                elif around:
                    around[-1][1].append(branches[line])
        if len(around) != len(loops):
            return Place(tuple(stack), tuple(Level(loop, loop.turns, None, ()) for loop in loops))
        levels = (
            Level(loop, loop.turns, site, tuple(inside)) for loop, (site, inside) in zip(loops, around, strict=True)
        )
        return Place(tuple(stack), tuple(levels))

    def count(self, calls: Sequence[Place], since: Place) -> Count | None:
        """None where a condition or a loop of unknown length decides."""
        by_line: dict[tuple[Site, ...], list[tuple[Level, ...]]] = defaultdict(list)
        for call in calls:
            by_line[call.stack].append(call.since(since))
        counts = [count for each in by_line.values() if (count := self._count_line(each))]
        if not counts or len(counts) < len(by_line):
            return None
        main = max(counts, key=lambda count: count.total)
        if not self._evidence.shortened and len(calls) < MOST_CALLS:  # Every call was seen.
            is_whole = sum(count.total for count in counts) == len(calls)
            return Count(len(calls), main.in_outer_turn if is_whole else None, is_limit=False, depth=main.depth)
        is_limit = any(count.is_limit for count in counts)
        return Count(sum(count.total for count in counts), main.in_outer_turn, is_limit, main.depth)

    def _count_line(self, calls: list[tuple[Level, ...]]) -> Count | None:
        first = calls[0]
        if any(len(call) != len(first) for call in calls):
            return None
        factors = [
            _turns_with_call([call[depth] for call in calls], any(level.branches for level in first[depth + 1 :]))
            for depth in range(len(first))
        ]
        total = inner = sum(call == first for call in calls)  # A library may make several calls for one of the job's.
        for depth, factor in enumerate(factors):
            if factor is None:
                return None
            total, inner = total * factor, inner * (factor if depth or len(first) == 1 else 1)
        exits = [level.site in self._code.loops_with_exit for level in first]
        return Count(total, None if any(exits[-1:]) else inner, any(exits), len(first))


def _turns_with_call(seen: list[Level], holds_branch: bool) -> int | None:
    level, loop = seen[0], seen[0].loop
    if loop.length is None or level.site is None or len(level.branches) > 1:
        return None
    if level.branches:
        return max(loop.length // max(level.branches[0].interval, 1), 1)
    # A periodic branch further in is forced only once, so it is taken to run in every turn that trains.
    turns = loop.trained_turns if holds_branch else len({each.turn for each in seen if each.loop is loop})
    return loop.length if turns == loop.turns else turns if loop.turns == loop.length else None
