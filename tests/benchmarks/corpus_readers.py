"""Four ways to read a text corpus. As a script, it measures one in a fresh process and prints JSON."""

import ctypes
import json
import mmap
import os
import sys
import time
from array import array
from itertools import accumulate
from pathlib import Path

import datasets
import psutil
from torch.utils.data import DataLoader

from diagnose.memory.host.reading import own_bytes

BATCH_SIZE = 32
MOST_BATCHES, MOST_SECONDS = 5000, 5.0  # Enough batches for the stream to read several chunks.
SHUFFLE_BUFFER = 10_000


class IndexedLines:
    """Keeps only where each line starts, and saves that beside the corpus."""

    def __init__(self, path):
        index = path.with_suffix(".offsets")
        if not index.exists():
            with open(path, "rb") as lines:
                index.write_bytes(array("Q", accumulate(map(len, lines), initial=0)))
        self._starts = array("Q", index.read_bytes())
        self._file = os.open(path, os.O_RDONLY)

    def __len__(self):
        return len(self._starts) - 1

    def __getitem__(self, row):
        start, end = self._starts[row : row + 2]
        return os.pread(self._file, end - start, start).decode().rstrip("\n")


def eager(path):
    return path.read_text().splitlines()


def memory_mapped(path):
    return datasets.Dataset.from_text(str(path), cache_dir=str(path.parent / "arrow"))


def streaming(path):
    return datasets.IterableDataset.from_text(str(path)).shuffle(seed=0, buffer_size=SHUFFLE_BUFFER)


READERS = {"eager": eager, "offset-indexed": IndexedLines, "memory-mapped": memory_mapped, "streaming": streaming}


class PageCache:
    def __init__(self, folder):
        self._folder = folder
        self._files = [path for path in folder.rglob("*") if path.is_file()]
        self._mappings = []

    def fill(self):
        for path in self._files:
            with open(path, "rb") as stream:
                while stream.read(2**20):
                    pass

    def find_mappings(self):
        lines = [line for line in Path("/proc/self/maps").read_text().splitlines() if str(self._folder) in line]
        self._mappings = [[int(address, 16) for address in line.split()[0].split("-")] for line in lines]

    def empty(self):
        # The kernel keeps pages that are mapped, so let go of those first.
        for start, end in self._mappings:
            ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED)
        for path in self._files:
            with open(path, "rb") as stream:
                os.fdatasync(stream.fileno())  # Pages that are not yet written cannot be dropped.
                os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def measure(reader, path, cold, shuffle):
    process, cache = psutil.Process(), PageCache(path.parent)

    cache.empty() if cold else cache.fill()
    baseline, start = own_bytes(process), time.perf_counter()
    rows = READERS[reader](path)
    batches = iter(DataLoader(rows, BATCH_SIZE, shuffle=shuffle and reader != "streaming", collate_fn=len))
    next(batches)
    first_batch = time.perf_counter() - start

    cache.find_mappings()
    count, seconds, read_before = 0, 0.0, process.io_counters().read_bytes
    for _ in range(MOST_BATCHES):
        if cold:  # As for a corpus far larger than RAM, in which no row is found cached.
            cache.empty()
        start = time.perf_counter()
        count += next(batches)
        seconds += time.perf_counter() - start
        if seconds > MOST_SECONDS:
            break
    return {
        "anonymous_bytes": own_bytes(process) - baseline,
        "first_batch_seconds": first_batch,
        "rows_per_second": count / seconds,
        "disk_bytes_per_row": (process.io_counters().read_bytes - read_before) / count,
    }


if __name__ == "__main__":
    reader, corpus, cache, order = sys.argv[1:]
    print(json.dumps(measure(reader, Path(corpus), cache == "cold", order == "shuffled")))
