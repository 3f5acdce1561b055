"""Scratch folders, which do not pile up however a check ends, and whether their disk has room."""

import fcntl
import os
import re
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from diagnose.system import SYSTEM

_PREFIX = "diagnose-"
_LEAST_ROOM = 4 * 2**20  # The last of it is left to the user's other programs.
_TRIAL_BYTES = 2**16
_NO_ROOM = re.compile(r"No space left on device|Dis[ck] quota exceeded|Not enough disk space|database or disk is full")


class Scratch:
    """It is locked while its maker lives. One that nobody could remove is removed by the maker of the next."""

    def __init__(self) -> None:
        parent = Path(SYSTEM.temporary_folder()).resolve()
        # A lock may not be seen from another machine that shares the disk.
        lock_name = f"in-use-on-{os.uname().nodename}"
        _remove_abandoned(parent, lock_name)
        self.path = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
        try:
            self._lock = open(self.path / "lock", "wb")  # noqa: SIM115
        except BaseException:
            remove_folder(self.path)
            raise
        with suppress(OSError):  # On a disk without locks, it is never taken for abandoned.
            fcntl.flock(self._lock, fcntl.LOCK_EX)
            os.rename(self.path / "lock", self.path / lock_name)

    def close(self) -> None:
        remove_scratch(self.path)
        self._lock.close()

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *_: object) -> None:
        self.close()


def _remove_abandoned(parent: Path, lock_name: str) -> None:
    for folder in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError):
            if folder.lstat().st_uid == os.getuid() and not folder.is_symlink():
                with open(folder / lock_name, "r+b") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    remove_scratch(folder)


def decoy_folder(scratch: Path) -> Path:
    """For the guard's self-test. It lies beside the scratch folder, since all within that may be written."""
    return scratch.with_name(f"{scratch.name}.decoys")


def remove_scratch(scratch: Path) -> None:
    for folder in (decoy_folder(scratch), scratch):
        remove_folder(folder)


def remove_folder(folder: Path) -> None:
    """Also where a job has made folders in it read-only. No link is followed."""
    shutil.rmtree(folder, ignore_errors=True)
    if not folder.exists():
        return
    for parent, names, _ in os.walk(folder):
        for path in (os.path.join(parent, name) for name in names):
            with suppress(OSError):
                if not os.path.islink(path):
                    os.chmod(path, 0o700)
    shutil.rmtree(folder, ignore_errors=True)


def is_full(folder: Path) -> bool:
    """Cheap enough to poll, but blind to quotas."""
    with suppress(OSError):
        usage = shutil.disk_usage(folder)
        return usage.total > 0 and usage.free < _LEAST_ROOM  # Some file systems give no figures.
    return False


def refuses_writes(folder: Path) -> bool:
    try:
        with tempfile.TemporaryFile(dir=folder) as trial:
            trial.write(bytes(_TRIAL_BYTES))
    except OSError:
        return True
    return is_full(folder)


def tells_of_full_disk(error_text: str) -> bool:
    """Native libraries pass on the system's words, and not its error number."""
    return _NO_ROOM.search(error_text) is not None


def full_disk_message(scratch: Path) -> str:
    return f"the scratch disk, at {scratch.parent}, is full. Free some room, or point TMPDIR at another folder"
