"""Digests the examples of a data set, so that a pipeline can be compared with its lazy version."""

import hashlib
import itertools
import random
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from diagnose.memory.host.record import UNREADABLE, Examples
from diagnose.rehearsal.core import length_of

_COMPARED = 256


def seed() -> None:
    random.seed(0)
    np.random.seed(0)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(0)


def _plain(value: Any) -> Any:
    """A tensor and a list of the same numbers are the same example to a collator."""
    if isinstance(value, Mapping):
        return sorted((str(key), _plain(each)) for key, each in value.items())
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if hasattr(value, "tolist"):
        return value.tolist() if np.prod(value.shape) < 2**14 else hashlib.sha1(np.asarray(value).tobytes()).digest()
    return hashlib.sha1(value.tobytes()).digest() if hasattr(value, "tobytes") else value


def _examples(data: Any, length: int | None) -> Iterator[Any]:
    is_stream = any(kind.__name__ == "IterableDataset" for kind in type(data).__mro__)
    if is_stream or not length:
        return itertools.islice(data, _COMPARED)
    return (data[row] for row in sorted({number * (length - 1) // (_COMPARED - 1) for number in range(_COMPARED)}))


def digest(data: Any) -> Examples:
    """Of examples from all through it."""
    seed()
    length = length_of(data)
    total = hashlib.sha1()
    try:
        for example in _examples(data, length):
            total.update(repr(_plain(example)).encode(errors="replace"))
    except Exception:
        return Examples(length, UNREADABLE)
    return Examples(length, total.hexdigest())
