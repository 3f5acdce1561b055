"""Measures what the turns of a loop leave in RAM, and reads the rest of its data without the model."""

import gc
import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from diagnose.memory.host import heap
from diagnose.memory.host.record import Repetition
from diagnose.records.sizes import KIB
from diagnose.rehearsal.recorders.host.holdings import Holding
from diagnose.rehearsal.recorders.host.meter import Meter
from diagnose.rehearsal.recorders.host.tensors import ModelTensors

TURNS = 4  # The first makes things once, and the last is still held by the loop's variables.
_CONFIRMING_TURNS = 25
_CONFIRMING_SECONDS = 2.0
_WORTH_KEEPING = 8 * KIB
_FIRST_PASS_SECONDS = 0.75  # Where both run out of time, two runs must still have read different amounts.


@dataclass(frozen=True)
class _Turn:
    results: range  # The numbers of the weightless tensors that it made.
    heap_growth: int


class Turns:
    def __init__(self, tensors: ModelTensors, repetition: Repetition) -> None:
        self.repetition = repetition
        self._tensors, self._holdings, self._meter = tensors, tensors.holdings, tensors.meter
        self._turns: list[_Turn] = []
        self._first_result = 0
        self._heap: int | None = None
        self._confirming_since: float | None = None

    def __len__(self) -> int:
        return len(self._turns)

    def begin(self, first_result: int | None = None) -> None:
        """A loop's first turn is known to be one only afterwards, which is when its first result is given."""
        self._first_result = self._holdings.made if first_result is None else first_result
        self._heap = self._read_heap() if first_result is None else None

    def end(self) -> None:
        now = self._read_heap()
        growth = 0 if now is None or self._heap is None else now - self._heap
        self._turns.append(_Turn(range(self._first_result + 1, self._holdings.made + 1), growth))

    def _read_heap(self) -> int | None:
        self._tensors.forget_shapes()
        gc.collect()
        return heap.in_use()

    def is_settled(self, needed: int = TURNS) -> bool:
        """A loop that seems to grow gets more turns, since caches and optimizers also grow at first."""
        if len(self) < needed:
            return False
        last_grew = all(turn.heap_growth > _WORTH_KEEPING for turn in self._turns[-2:])
        if needed < TURNS or not (last_grew or self._kept_tensors()):
            return True
        self._confirming_since = self._confirming_since or time.monotonic()
        return len(self) >= _CONFIRMING_TURNS or time.monotonic() - self._confirming_since > _CONFIRMING_SECONDS

    def _kept_tensors(self) -> list[list[Holding]]:
        """What each turn left alive in RAM, if every one did."""
        earlier = self._turns[1:-1] if len(self) >= TURNS else self._turns[:-1]
        alive = [each for each in (*self._holdings.at("ram"), *self._holdings.at("kept")) if each.size]
        kept = [[result for result in alive if result.number in turn.results] for turn in earlier]
        return kept if len(kept) > 1 and all(kept) else []

    def _kept_on_heap(self) -> int:
        """The least mean growth among the thirds of the later turns."""
        later = [turn.heap_growth for turn in self._turns[TURNS - 1 :]]
        third = len(later) // 3
        if not third:
            return 0
        return min(sum(later[part * third : (part + 1) * third]) // third for part in range(3))

    def close(self, turns: int | None, extent: int | None) -> None:
        repetition, on_heap = self.repetition, self._kept_on_heap()
        by_turn = self._kept_tensors()
        kept = [result for results in by_turn for result in results]
        in_tensors = sum(result.size for result in kept) // max(len(by_turn), 1)
        repetition.keeps_graph = any(sum(result.in_graph for result in results) > 4 for results in by_turn[-1:])
        self._holdings.leave_to_loop([result for result in kept if result.place == "ram"])
        repetition.per_turn = in_tensors + (on_heap if on_heap > _WORTH_KEEPING else 0)
        repetition.traced = in_tensors > on_heap
        repetition.turns, repetition.extent, repetition.stretch = turns, extent, self._meter.current.key
        known = self._meter.run.repetitions
        if repetition.per_turn > _WORTH_KEEPING and all(each.key != repetition.key for each in known):
            known.append(repetition)


def read_on(
    meter: Meter, rest: Iterator[Any], loop: Repetition, done: int, length: int | None, most: int | None
) -> None:
    """Finish the pass over the data, since caches and workers' copies fill up only as rows are read.

    `length` is that of a whole pass, `done` how much of it was read, and `most` where the real run would end it.
    """
    key = f"pass of {loop.key}"
    if not meter.is_here or any(stretch.key == key for stretch in meter.run.stretches):
        return
    meter.mark(key, loop.site)
    stretch = meter.current
    stretch.is_pass = True
    deadline = time.monotonic() + (meter.run.sampling.pass_seconds if meter.run.sampling.share else _FIRST_PASS_SECONDS)
    for _ in itertools.islice(rest, None if most is None else max(most - done, 0)):
        done += 1
        if time.monotonic() > deadline:
            break
    else:
        length = length or (done if most is None or done < most else None)
    if length:
        stretch.covered, stretch.limit = min(done / length, 1.0), most and most / length
    meter.mark(f"after the {key}", loop.site)
