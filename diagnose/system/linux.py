"""Linux: fork, /proc, cgroups and glibc's malloc. A container may lack any of them but the first."""

import ctypes
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from diagnose.system.portable import PeakCounter, Portable

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_DESCRIPTORS = "/proc/self/fd"
_STATUS_FIELD = re.compile(rb"(VmHWM|RssFile):\s*(\d+)")
_LIBRARY = re.compile(rb"\.so[.\d]*$")
_M_MMAP_THRESHOLD, _LARGE_BLOCK = -3, 128 * 1024  # glibc starts there, and raises it up to 32 MiB as blocks are freed.
_MAPPED_BLOCKS, _HEAP_BLOCKS = 4, 7  # `hblkhd` and `uordblks`, among the ten numbers of `struct mallinfo`.


class _MallocInfo(ctypes.Structure):
    _fields_ = (("numbers", ctypes.c_size_t * 10),)


class _OldMallocInfo(ctypes.Structure):
    """Before glibc 2.33. It wraps at 4 GiB, which a sample seldom reaches."""

    _fields_ = (("numbers", ctypes.c_uint * 10),)


class _KernelPeak(PeakCounter):
    """It also catches a peak inside a call that lets no other thread run."""

    def __init__(self) -> None:
        self._status = os.open("/proc/self/status", os.O_RDONLY)
        self._clear = os.open("/proc/self/clear_refs", os.O_WRONLY)
        self._mapped = 0

    def reset(self) -> None:
        os.write(self._clear, b"5")
        self._mapped = 0

    def read(self) -> int:
        fields = dict(_STATUS_FIELD.findall(os.pread(self._status, 4096, 0)))
        if len(fields) < 2:
            return 0
        self._mapped = max(self._mapped, int(fields[b"RssFile"]))  # The mark counts mapped files too.
        return (int(fields[b"VmHWM"]) - self._mapped) * 1024


class Linux(Portable):
    forks_after_imports = True
    _largest_range = 2**40
    _range_flags = 0x4000  # MAP_NORESERVE

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        self._page = os.sysconf("SC_PAGE_SIZE")

    def own_bytes(self, pid: int) -> int | None:
        try:
            counters = os.open(f"/proc/{pid}/statm", os.O_RDONLY)  # A profiled job does this in each phase of a step.
            try:
                _, resident, mapped, _ = os.read(counters, 128).split(None, 3)
            finally:
                os.close(counters)
        except (OSError, ValueError):
            return None
        return (int(resident) - int(mapped)) * self._page

    def proportional_bytes(self, pid: int) -> int | None:
        return _from_page_tables(pid, b"Pss_Anon:", b"Pss_Shmem:")

    def private_bytes(self, pid: int) -> int | None:
        return _from_page_tables(pid, b"Private_Dirty:")

    def memory_limits(self) -> Iterator[int]:
        try:
            memberships = [line.split(":", 2) for line in _MEMBERSHIP.read_text().splitlines()]
        except OSError:
            return
        for _, controllers, group in memberships:
            if controllers and "memory" not in controllers.split(","):
                continue
            root, name = (_CGROUPS / "memory", "memory.limit_in_bytes") if controllers else (_CGROUPS, "memory.max")
            # A scheduler limits a parent group, and a container sees its own group at the root.
            for folder in (Path(group), *Path(group).parents):
                with suppress(OSError, ValueError):
                    yield int((root / str(folder).lstrip("/") / name).read_text())

    def peak_counter(self) -> PeakCounter:
        try:
            return _KernelPeak()
        except OSError:
            return PeakCounter()

    def malloc_bytes(self) -> int | None:
        for name, kind in (("mallinfo2", _MallocInfo), ("mallinfo", _OldMallocInfo)):
            if ask := getattr(self._libc, name, None):
                ask.restype = kind
                numbers = ask().numbers
                return int(numbers[_MAPPED_BLOCKS] + numbers[_HEAP_BLOCKS])
        return None

    def trim_malloc(self) -> None:
        if hasattr(self._libc, "malloc_trim"):
            self._libc.malloc_trim(0)

    def map_large_blocks(self) -> None:
        if hasattr(self._libc, "mallopt"):
            self._libc.mallopt(_M_MMAP_THRESHOLD, _LARGE_BLOCK)

    def mapped_data_bytes(self) -> int | None:
        with suppress(OSError), open("/proc/self/maps", "rb") as maps:
            rows = (line.split() for line in maps if b"/" in line and not _LIBRARY.search(line))
            return sum(int(end, 16) - int(start, 16) for start, end in (row[0].split(b"-") for row in rows))
        return None

    def path_of(self, descriptor: int) -> str | None:
        with suppress(OSError):
            return os.readlink(f"{_DESCRIPTORS}/{descriptor}")
        return None

    def replace_link(self, link: str, folder: str) -> None:
        rename = getattr(self._libc, "renameat2", None)  # Old C libraries lack it, and NFS cannot exchange.
        if rename and rename(_AT_FDCWD, os.fsencode(folder), _AT_FDCWD, os.fsencode(link), _RENAME_EXCHANGE) == 0:
            return os.unlink(folder)
        return super().replace_link(link, folder)

    def open_unnamed(self, folder: Path) -> int | None:
        with suppress(OSError):  # NFS, among others, has no such files.
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666) if os.path.isdir(_DESCRIPTORS) else None
        return None

    def give_name(self, descriptor: int, path: Path) -> None:
        # Only with a folder descriptor does Python use `linkat`, which follows the link. An absolute path ignores it.
        os.link(f"{_DESCRIPTORS}/{descriptor}", path, src_dir_fd=descriptor, follow_symlinks=True)


def _from_page_tables(pid: int, *names: bytes) -> int | None:
    with suppress(OSError, KeyError), open(f"/proc/{pid}/smaps_rollup", "rb") as rollup:
        fields = {words[0]: int(words[1]) for words in map(bytes.split, rollup) if words[-1] == b"kB"}
        return sum(fields[name] for name in names) * 1024
    return None
