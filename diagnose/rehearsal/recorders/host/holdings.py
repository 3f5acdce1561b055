"""Knows where each weightless tensor would lie, and how much of them each stretch holds in RAM.

It keeps running totals and no history, since a history would look like a loop that leaks.
"""

import weakref
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

from diagnose.memory.host.record import ModelUse
from diagnose.rehearsal.recorders.host.meter import Meter

# A mapped weight lies in its checkpoint's file. A kept result is in RAM, and counts with the loop that keeps it.
Residence = Literal["ram", "mapped", "device", "disk", "kept"]


class Holding(weakref.ref[Any]):
    """Of one storage."""

    __slots__ = ("forks", "in_graph", "is_weight", "key", "number", "place", "size")
    key: int
    number: int
    size: int
    place: Residence
    is_weight: bool
    in_graph: bool
    forks: int  # How often workers had been forked when it was last written.


class Holdings:
    def __init__(self, meter: Meter) -> None:
        self.made = 0
        self.highest = 0  # In RAM, since whoever wants to know last set it.
        self.totals: Counter[Residence] = Counter()
        self._meter = meter
        self._live: dict[int, Holding] = {}
        self._weights = 0  # Of what is in RAM.
        self._forks = 0
        self._left_to_workers = 0
        self._is_paused = False
        self._meter.after_open.append(self.note)

    @property
    def use(self) -> ModelUse:
        return self._meter.current.model

    def of(self, tensor: Any) -> Holding | None:
        return None if tensor.is_sparse else self._live.get(tensor.untyped_storage()._cdata)

    def among(self, tensors: Iterable[Any]) -> list[Holding]:
        """Tied weights count once."""
        return list({each.key: each for each in map(self.of, tensors) if each is not None}.values())

    def at(self, place: Residence) -> list[Holding]:
        return [each for each in list(self._live.values()) if each.place == place]

    def add(self, tensor: Any, size: int, place: Residence, in_graph: bool = False) -> Holding:
        self.made += 1
        storage = tensor.untyped_storage()
        holding = Holding(storage, self._freed)
        holding.key, holding.number, holding.size, holding.place = storage._cdata, self.made, size, place
        holding.is_weight, holding.in_graph, holding.forks = False, in_graph, self._forks
        self._live[holding.key] = holding
        self._count(holding, 1)
        self.note()
        return holding

    def _freed(self, holding: Holding) -> None:
        self._count(self._live.pop(holding.key), -1)

    def _count(self, holding: Holding, sign: int) -> None:
        self.totals[holding.place] += sign * holding.size
        if holding.is_weight and holding.place == "ram":
            self._weights += sign * holding.size

    def change(self, holdings: Iterable[Holding], **fields: Any) -> None:
        for holding in holdings:
            self._count(holding, -1)
            for name, value in fields.items():
                setattr(holding, name, value)
            self._count(holding, 1)
        self.note()

    def note(self, passing: int = 0) -> None:
        """`passing` is what weights take for a moment, on their way to somewhere else."""
        if self._is_paused:
            return
        use, in_ram = self.use, self.totals["ram"] + passing
        self.highest = max(self.highest, in_ram)
        if in_ram >= use.weights + use.results:
            use.weights = self._weights + passing
            use.results, use.mapped = in_ram - use.weights, self.totals["mapped"]

    @contextmanager
    def paused(self) -> Iterator[None]:
        """A stand-in is built in RAM, wherever the real model would be loaded to."""
        before, self._is_paused = self._is_paused, True
        try:
            yield
        finally:
            self._is_paused = before

    def note_fork(self) -> None:
        self._forks += 1
        self._left_to_workers = 0

    def note_write(self, holding: Holding) -> None:
        """Writing to a page that a file or a forked worker shares makes a copy of it."""
        if holding.place == "mapped":
            self.change([holding], place="ram")
        elif holding.place == "ram" and holding.forks < self._forks and self._meter.has_forks:
            self._left_to_workers += holding.size
            self.use.in_workers = max(self.use.in_workers, self._left_to_workers)
        holding.forks = self._forks

    def leave_to_loop(self, kept: list[Holding]) -> None:
        self.use.results = max(self.use.results - sum(each.size for each in kept), 0)
        self.change(kept, place="kept")
