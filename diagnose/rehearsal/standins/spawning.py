"""Forked workers in the place of spawned ones, which the guard cannot follow. Each unpickles its data, as those do."""

import os
import pickle
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.context import ForkContext, ForkProcess
from typing import Any

import torch

from diagnose.memory.device.target import Target

_COPIED = (1, 6, 9)  # The data set, `collate_fn` and `worker_init_fn`, among the arguments of torch's `_worker_loop`.
_LOADED = b"1"
_shared: list[Any] = []


def is_on_a_mac(target: Target | None) -> bool:
    return target.kind == "mps" if target and target.kind != "cpu" else sys.platform == "darwin"


def default_start_method(target: Target | None) -> str:
    return "spawn" if is_on_a_mac(target) else "forkserver" if sys.version_info >= (3, 14) else "fork"


def _inherited(place: int) -> Any:
    return _shared[place]


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """torch sends a tensor through shared memory, so all processes use one copy of it."""
        if not isinstance(value, torch.Tensor | torch.nn.Module):
            return NotImplemented
        _shared.append(value)
        return _inherited, (len(_shared) - 1,)


class _Worker(ForkProcess):
    def __init__(self, context: "Spawning", target: Any, args: Sequence[Any]) -> None:
        super().__init__()
        self._context, self._loop, self._arguments = context, target, list(args)

    def start(self) -> None:
        """Returns once the worker has its copy, since a real start waits for the pickle to be read too."""
        self._context.write([self._arguments[place] for place in _COPIED])
        ours, self._loaded = os.pipe()
        super().start()
        os.close(self._loaded)
        self._context.has_copied &= os.read(ours, 1) == _LOADED
        os.close(ours)
        self._arguments = []

    def run(self) -> None:
        arguments = list(self._arguments)  # The originals stay, since freeing them would make room for the copies.
        with suppress(Exception):
            for place, copy in zip(_COPIED, self._context.read(), strict=True):
                arguments[place] = copy
            os.write(self._loaded, _LOADED)
        os.close(self._loaded)
        self._loop(*arguments)


class Spawning(ForkContext):
    """For the workers of one pass. `aside` gives a context for work that is not to be counted."""

    def __init__(self, aside: Any) -> None:
        self.has_copied = False
        self._aside = aside
        self._file: Any = None

    def Process(self, target: Any, args: Sequence[Any]) -> _Worker:  # type: ignore[override]
        return _Worker(self, target, args)

    def write(self, parts: list[Any]) -> None:
        """What pickling takes is freed before the last worker builds its copy, which takes more."""
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            with self._aside(), suppress(Exception):  # A stand-in may be to blame, so the workers go on as forks.
                _Pickler(self._file).dump(parts)
                self.has_copied = True
            self._file.flush()

    def read(self) -> list[Any]:
        self._file.seek(0)
        return list(pickle.load(self._file)) if self.has_copied else []

    def close(self) -> None:
        _shared.clear()
        if self._file:
            self._file.close()
