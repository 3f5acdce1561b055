"""macOS. This is written from its headers, and has been run only against a stand-in for its C library."""

import ctypes
import fcntl
import os
from contextlib import suppress
from types import MappingProxyType

from diagnose.system.portable import Portable

_RENAME_SWAP = 2
_RUSAGE_INFO_V0 = 0
_F_GETPATH, _MAXPATHLEN = 50, 1024


class _Usage(ctypes.Structure):
    """`struct rusage_info_v0`."""

    _fields_ = (
        ("uuid", ctypes.c_uint8 * 16),
        ("times_to_resident_size", ctypes.c_uint64 * 7),
        ("phys_footprint", ctypes.c_uint64),
        ("start_and_exit", ctypes.c_uint64 * 2),
    )


class _MallocStatistics(ctypes.Structure):
    """`malloc_statistics_t`."""

    _fields_ = (
        ("blocks_in_use", ctypes.c_uint),
        *((name, ctypes.c_size_t) for name in ("size_in_use", "max_size_in_use", "size_allocated")),
    )


class MacOS(Portable):
    lets_psutil_walk_pages = False  # For another process, `memory_full_info` is refused, or never returns.
    # A job's workers are forked, so that they stay guarded. Objective-C would abort them.
    spawn_environment = MappingProxyType({"OBJC_DISABLE_INITIALIZE_FORK_SAFETY": "YES"})
    _largest_range = 2**40

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)

    def temporary_folder(self) -> str:
        """The default leaves too few of a socket path's 104 bytes for workers. /tmp is on the same disk."""
        folder = super().temporary_folder()
        is_default = folder.removeprefix("/private").startswith("/var/folders/")
        return "/tmp" if is_default and os.access("/tmp", os.W_OK) else folder

    def own_bytes(self, pid: int) -> int | None:
        """As Activity Monitor counts. psutil's `rss` has mapped files in it, and lacks compressed pages."""
        usage = _Usage()
        failed = self._libc.proc_pid_rusage(pid, _RUSAGE_INFO_V0, ctypes.pointer(usage))
        return None if failed else int(usage.phys_footprint)

    def malloc_bytes(self) -> int | None:
        statistics = _MallocStatistics()
        self._libc.malloc_zone_statistics(None, ctypes.pointer(statistics))  # No zone means all of them.
        return int(statistics.size_in_use)

    def trim_malloc(self) -> None:
        self._libc.malloc_zone_pressure_relief(None, ctypes.c_size_t(0))

    def replace_link(self, link: str, folder: str) -> None:
        if self._libc.renamex_np(os.fsencode(folder), os.fsencode(link), _RENAME_SWAP) == 0:
            return os.unlink(folder)
        return super().replace_link(link, folder)

    def path_of(self, descriptor: int) -> str | None:
        with suppress(OSError):
            return os.fsdecode(fcntl.fcntl(descriptor, _F_GETPATH, bytes(_MAXPATHLEN)).rstrip(b"\0"))
        return None
