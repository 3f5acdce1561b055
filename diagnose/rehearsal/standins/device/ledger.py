"""The allocations on the target device, in the order in which they are made and freed."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from diagnose.memory.device.shape import CONSTANT, Shape
from diagnose.memory.device.trace import EMPTY_CACHE, Category, Trace


class _Watch(weakref.ref[Any]):
    __slots__ = ("key",)
    key: int


class Ledger:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.sizes = trace.allocations.size
        self.is_open = True  # Until the job ends. Tensors that our recorders make afterwards are not the job's.
        # What the next allocation is put down to.
        self.category: Category = "activations"
        self.module = ""
        self.section = 0
        self.batch = CONSTANT
        # For each allocation: the operation that made it, its shape, and the batch of that time.
        self.origins: list[tuple[str, tuple[int, ...], Shape]] = [("", (), CONSTANT)]
        self._live: dict[int, tuple[int, _Watch]] = {}  # By storage.
        self._followers: dict[int, int] = {}
        self._in_place: tuple[int, int, int] | None = None  # An operand, and its result's number and storage.

    def number(self, tensor: Any) -> int:
        """The allocation behind a tensor, or 0 if it is not on the device."""
        tensor = getattr(tensor, "_local_tensor", tensor)  # A DTensor's shard.
        entry = self._live.get(tensor.untyped_storage()._cdata) if torch._C._has_storage(tensor) else None
        return entry[0] if entry else 0

    def live(self) -> list[int]:
        return [number for number, _ in self._live.values()]

    def add(self, size: int, operation: str = "", shape: tuple[int, ...] = ()) -> int:
        """An allocation that no tensor stands for."""
        columns, number = self.trace.allocations, len(self.sizes)
        self.sizes.append(size)
        columns.category.append(self.category)
        columns.module.append(self.module)
        columns.section.append(self.section)
        self.origins.append((operation, shape, self.batch))
        self.trace.events.append(number)
        self._in_place = None
        return number

    def remove(self, number: int) -> None:
        self.trace.events.append(-number)
        if number in self._followers:
            self.remove(self._followers.pop(number))

    def record(self, tensor: Any, operation: str) -> None:
        tensor = getattr(tensor, "_local_tensor", tensor)
        storage = tensor.untyped_storage()
        if self.is_open and storage._cdata not in self._live and storage.nbytes():
            watch = _Watch(storage, self._freed)
            watch.key = storage._cdata
            self._live[watch.key] = self.add(storage.nbytes(), operation, tensor.shape), watch

    def resize(self, storage: Any, size: int) -> None:
        if entry := self._live.get(storage._cdata):
            self.remove(entry[0])
            self._live[storage._cdata] = self.add(size), entry[1]

    def _freed(self, watch: _Watch) -> None:
        number, _ = self._live.pop(watch.key)
        if self._in_place and self._in_place[0] == number and self._in_place[2] in self._live:
            _, result, key = self._in_place
            self.sizes[result], self._live[key], self._in_place = 0, (number, self._live[key][1]), None
        else:
            self.remove(number)

    def may_be_in_place(self, operand: Any, result: Any) -> None:
        """If the operand is freed before the next allocation, the result takes its place instead of a new one."""
        before, after = self.number(operand), self.number(result)
        if before and after and self.sizes[before] == self.sizes[after]:
            self._in_place = before, after, result.untyped_storage()._cdata

    def free_together(self, leader: int, follower: int) -> None:
        self._followers[leader] = follower

    def label(self, tensor: Any, category: Category) -> None:
        if number := self.number(tensor):
            self.trace.allocations.category[number] = category

    def empty_cache(self) -> None:
        self.trace.events.append(EMPTY_CACHE)

    @contextmanager
    def making(self, category: Category) -> Iterator[None]:
        before, self.category = self.category, category
        try:
            yield
        finally:
            self.category = before
