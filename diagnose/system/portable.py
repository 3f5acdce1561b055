"""What any POSIX system can do. An answer of None means that this one cannot tell."""

import mmap
import os
import resource
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import MappingProxyType

_SMALLEST_RANGE = 2**28


class PeakCounter:
    """The kernel's high-water mark of this process's anonymous memory, where it keeps one."""

    def reset(self) -> None:
        pass

    def read(self) -> int:
        """A lower bound on the peak since the reset."""
        return 0


class Portable:
    forks_after_imports = False  # Whether a process that has imported torch can safely serve as a fork server.
    lets_psutil_walk_pages = True
    spawn_environment: Mapping[str, str] = MappingProxyType({})
    _largest_range = 2**32
    _range_flags = 0

    def temporary_folder(self) -> str:
        return tempfile.gettempdir()

    def own_bytes(self, pid: int) -> int | None:
        """A process's anonymous memory, from a cheap counter."""
        return None

    def proportional_bytes(self, pid: int) -> int | None:
        """As `own_bytes`, but pages that are shared after a fork are divided among their holders."""
        return None

    def private_bytes(self, pid: int) -> int | None:
        """What a forked worker holds beyond its parent."""
        return None

    def memory_limits(self) -> Iterator[int]:
        """Those that a container or scheduler has put on this process."""
        return iter(())

    def peak_counter(self) -> PeakCounter:
        return PeakCounter()

    def malloc_bytes(self) -> int | None:
        """What malloc has handed out in this process."""
        return None

    def trim_malloc(self) -> None:
        """Give the free memory that malloc keeps back to the system."""

    def map_large_blocks(self) -> None:
        """Have malloc map each large block on its own from now on, so that freeing it gives it back."""

    def mapped_data_bytes(self) -> int | None:
        """The size of the files that this process has mapped, other than libraries."""
        return None

    def reserve_addresses(self) -> mmap.mmap:
        """A large range, which takes no memory as long as nothing touches it."""
        size, limit = self._largest_range, resource.getrlimit(resource.RLIMIT_AS)[0]
        while size >= _SMALLEST_RANGE:
            if limit == resource.RLIM_INFINITY or size <= limit // 4:  # The job needs addresses too.
                with suppress(OSError):
                    return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | self._range_flags)
            size //= 2
        raise MemoryError("no address space for a weightless model")

    def path_of(self, descriptor: int) -> str | None:
        return None

    def replace_link(self, link: str, folder: str) -> None:
        """Moves the folder to the link's place, with no moment between the two where the system can."""
        os.unlink(link)
        os.rename(folder, link)

    def open_unnamed(self, folder: Path) -> int | None:
        """A new file that vanishes with this process, unless it is given a name."""
        return None

    def give_name(self, descriptor: int, path: Path) -> None:
        """For a file from `open_unnamed`."""
        raise NotImplementedError
