"""Cuts `.npy` files by their first axis. Those of one folder that have equally many rows keep the same ones."""

import os
from contextlib import suppress

import numpy as np

_BLOCKS = 64
_FEW_FILES = 16  # With more, each file is an example or a shard, and fewer of them are listed.
_TABLE_ROWS = 1000  # With fewer, the first axis may be that of one example's channels or frames.
_FEWEST_ROWS = 32


def _rows(path: str) -> int:
    with suppress(OSError, ValueError, EOFError, TypeError, AttributeError):  # Pickled objects cannot be mapped.
        return len(np.load(path, mmap_mode="r").view())
    return 0


def _arrays_in(folder: str) -> list[str]:
    return [os.path.join(folder, name) for name in os.listdir(folder) if name.lower().endswith(".npy")]


def holds_examples(folder: str) -> bool:
    return len(_arrays_in(folder)) > _FEW_FILES


def table_bytes(path: str) -> int:
    """Of the arrays that share this one's rows, such as features and their labels. 0 if it is no table."""
    rows, paths = _rows(path), _arrays_in(os.path.dirname(path))
    return sum(os.path.getsize(each) for each in paths if _rows(each) == rows) if rows >= _TABLE_ROWS else 0


def write_rows(source: str, destination: str, share: float) -> tuple[int, float]:
    """Runs of rows from all through it. Returns their number, and their share of all."""
    whole = np.load(source, mmap_mode="r")
    block = max(round(len(whole) * share), _FEWEST_ROWS) / _BLOCKS
    edges = [min(round(number * block), len(whole)) for number in range(_BLOCKS + 1)]
    shape, left_out = (edges[-1], *whole.shape[1:]), len(whole) - edges[-1]
    sample = np.lib.format.open_memmap(destination, "w+", whole.dtype, shape, np.isfortran(whole))
    for number in range(_BLOCKS):
        first, end, skipped = edges[number], edges[number + 1], left_out * number // (_BLOCKS - 1)
        sample[first:end] = whole[first + skipped : end + skipped]
    return len(sample), len(sample) / len(whole)
