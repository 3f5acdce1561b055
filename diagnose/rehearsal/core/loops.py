"""Shortens the job's own loops, so that the rehearsal goes on to the end of the script."""

import ast
import itertools
import math
import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from diagnose.jobs.magics import HOOK
from diagnose.records.evidence import Evidence, PeriodicBranch, Site
from diagnose.rehearsal.core.bus import Events
from diagnose.rehearsal.core.code import JobCode
from diagnose.rehearsal.events import Backward, Forward, TrainingStep
from diagnose.rehearsal.modes import Mode


@dataclass(eq=False)
class Loop:
    length: int | None
    turns: int = 0  # That have begun.
    trained_turns: int = 0
    on_last_turn: bool = False
    one_more: bool = False  # A periodic branch ran, and the next turn shows what it left behind.

    @property
    def names_things(self) -> bool:
        """A very short loop is over splits or settings, such as ["train", "val"], and each turn may differ."""
        return self.length is not None and self.length <= 4


class Loops:
    """A loop is cut only once it has run a model several times, so loops over data stay whole."""

    marks_statements = False

    def __init__(self, mode: Mode, evidence: Evidence, events: Events) -> None:
        self._mode, self._evidence, self._count = mode, evidence, events.count
        self._active: list[Loop] = []
        self._branches: dict[Site, tuple[PeriodicBranch, list[int]]] = {}
        self._seen_through: set[Site] = set()

    @property
    def active(self) -> tuple[Loop, ...]:
        """Outermost first."""
        return tuple(self._active)

    @property
    def lengths(self) -> list[int | None]:
        """Of the loops that are running, outermost first, as the full run has them."""
        return [loop.length for loop in self._active]

    def endless(self) -> Iterator[None]:
        """The items of a `while` loop."""
        return itertools.repeat(None)

    def turns(self, items: Iterable[Any]) -> Iterator[Any]:
        mode = self._mode
        loop = Loop(length_of(items))
        first_backward, inferred_turns, model_seconds = self._count(Backward), 0, 0.0
        self._active.append(loop)
        try:
            for turn, item in enumerate(items, 1):
                passes = self._count(Backward) - first_backward
                enough = loop.trained_turns + 1 >= mode.training_turns or passes >= mode.training_turns
                slow = model_seconds > mode.loop_seconds
                inferred_enough = inferred_turns >= (1 if slow and not loop.names_things else mode.inference_turns)
                if (loop.on_last_turn and not loop.one_more) or inferred_enough:
                    self._evidence.shortened = True
                    return
                loop.on_last_turn = loop.trained_turns > 0 and (enough or slow or turn == loop.length)
                loop.turns, loop.one_more = turn, False
                forward, backward = self._count(Forward), self._count(Backward)
                started = time.monotonic()
                yield item
                if self._count(Forward) > forward:
                    model_seconds += time.monotonic() - started
                if self._count(Backward) > backward:
                    loop.trained_turns += 1
                elif self._count(Forward) > forward:
                    inferred_turns += 1
        finally:
            self._active.remove(loop)

    def statement(self, file: str, line: int) -> None:
        """Called before each statement outside a loop, where those are marked."""

    def periodic(self, file: str, line: int, last_line: int, counter: Any, interval: Any, remainder: Any) -> Any:
        """`counter % interval == remainder`, made true on the last turn if the loop is too short to get there."""
        due = counter % interval == remainder
        in_training = self._active and self._count(Backward)
        if type(counter) is not int or type(interval) is not int or not in_training:
            return due
        site = Site(file, line)
        if site not in self._branches:
            self._branches[site] = PeriodicBranch(site, last_line, interval), []
            self._evidence.branches.append(self._branches[site][0])
        branch, counters = self._branches[site]
        counters.append(counter)
        branch.taken |= due and counter > 0
        lengths = self.lengths
        counts_turns = counters[0] <= 2 and all(b - a <= 1 for a, b in itertools.pairwise(counters[-8:]))
        known = counts_turns and None not in lengths and remainder == 0
        branch.counter_limit = math.prod(filter(None, lengths)) if known else None
        loop = self._active[-1]
        if site in self._seen_through or not loop.on_last_turn or not self._mode.cuts_loops:
            return due
        forced = not due and not branch.taken
        self._evidence.shortened |= forced
        if due or forced:
            self._seen_through.add(site)
            loop.one_more = True
        return due or forced


def length_of(items: object) -> int | None:
    length = _length(items)
    return None if length is None or length == math.inf else int(length)


def _length(items: Any) -> float | None:
    """Sees through `enumerate`, `zip`, `map` and progress bars, however they are nested."""
    with suppress(Exception):  # A bar around an iterator, or a loader of a stream, has a `__len__` that fails.
        if isinstance(items, Sized):
            return len(items)
    with suppress(Exception):
        if isinstance(items, enumerate | zip | map):
            lengths = [_length(each) for each in items.__reduce__()[1] if isinstance(each, Iterator)]
            known = [each for each in lengths if each is not None]
            return min(known) if len(known) == len(lengths) else None
        if frame := getattr(items, "gi_frame", None):  # tqdm and accelerate iterate through a generator method.
            return _length(frame.f_locals["self"]) if frame.f_code.co_name == "__iter__" else None
        if type(items).__module__.partition(".")[0] == "tqdm":
            return _length(items.iterable)
        if isinstance(items, itertools.count | itertools.cycle):
            return math.inf
        return int(items.__length_hint__())
    return None


def _hook(method: str, *arguments: ast.expr) -> ast.Call:
    loops = ast.Attribute(ast.Name(HOOK, ast.Load()), "loops", ast.Load())
    return ast.Call(ast.Attribute(loops, method, ast.Load()), list(arguments), [])


class Instrumenter(ast.NodeTransformer):
    """Routes loops through `Loops`. Every line keeps its number."""

    def __init__(self, code: JobCode, file: str) -> None:
        self._code = code
        self._file = file
        self._depth = 0

    def generic_visit(self, node: ast.AST) -> ast.AST:
        return node if isinstance(node, ast.expr) else super().generic_visit(node)  # No expression holds a statement.

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        # A generator's consumer decides how long it runs, and a model's loops are its architecture.
        yields = any(isinstance(each, ast.Yield | ast.YieldFrom) for each in ast.walk(node))
        return node if yields or node.name == "forward" else self.generic_visit(node)

    def _enter(self, node: ast.For | ast.While) -> None:
        self._code.loop_spans.append((self._file, node.lineno, node.end_lineno or node.lineno))
        if any(isinstance(each, ast.Break | ast.Return) for each in ast.walk(node)):
            self._code.loops_with_exit.add(Site(self._file, node.lineno))
        self._depth += 1
        self.generic_visit(node)
        self._depth -= 1

    def visit_For(self, node: ast.For) -> ast.AST:
        self._enter(node)
        node.iter = ast.copy_location(_hook("turns", node.iter), node.iter)
        return node

    def visit_While(self, node: ast.While) -> ast.AST:
        self._enter(node)
        if node.orelse:
            return node
        leave = ast.copy_location(ast.If(ast.UnaryOp(ast.Not(), node.test), [ast.Break()], []), node.test)
        turns = _hook("turns", _hook("endless"))
        loop = ast.For(ast.Name(f"{HOOK}turn__", ast.Store()), turns, [leave, *node.body], [])
        return ast.copy_location(loop, node)

    def visit_If(self, node: ast.If) -> ast.AST:
        self.generic_visit(node)
        skips = any(isinstance(each, ast.Continue | ast.Break | ast.Return | ast.Raise) for each in node.body)
        if self._depth and not skips:
            node.test = self._periodic(node.test, node)
        return node

    def _periodic(self, test: ast.expr, branch: ast.If) -> ast.expr:
        match test:
            case ast.BoolOp():
                test.values = [self._periodic(value, branch) for value in test.values]
            case ast.Compare(left=ast.BinOp(op=ast.Mod()) as left, ops=[ast.Eq()], comparators=[remainder]):
                where = map(ast.Constant, (self._file, branch.lineno, branch.body[-1].end_lineno))
                return ast.copy_location(_hook("periodic", *where, left.left, left.right, remainder), test)
        return test


def mark_statements(node: ast.AST, file: str) -> None:
    """Have each statement outside a loop announce itself. Every line keeps its number."""
    if isinstance(node, ast.For | ast.While | ast.AsyncFor | ast.expr) or getattr(node, "name", "") == "forward":
        return
    for child in ast.iter_child_nodes(node):
        mark_statements(child, file)
    for name in () if isinstance(node, ast.ClassDef) else ("body", "orelse"):
        marked: list[ast.stmt] = []
        for statement in getattr(node, name, []):
            is_text = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
            if not (is_text or getattr(statement, "module", "") == "__future__"):
                call = _hook("statement", ast.Constant(file), ast.Constant(statement.lineno))
                marked.append(ast.copy_location(ast.Expr(call), statement))
            marked.append(statement)
        if marked:
            setattr(node, name, marked)


def is_last_step(events: Events, mode: Mode, step: TrainingStep) -> bool:
    """Announces a trainer's step, and says whether the rehearsal is to end the training there."""
    events.announce(step)
    is_enough = step.number >= mode.training_turns if step.is_enough is None else step.is_enough
    return is_enough and step.number < step.total
