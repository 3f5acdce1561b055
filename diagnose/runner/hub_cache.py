"""Keeps the Hub's answers for later checks. Only the server writes here: a rehearsal hands it whole answers."""

import hashlib
import os
import re
import shutil
import stat
import time
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from diagnose.system.whole_files import written_aside

_MOST_BYTES = 512 * 2**20
_LEAST_COUNTED = 2**16  # So that the number of files is bounded too.
_LEAST_FREE = 256 * 2**20  # The last of a disk is left to the user.
_ABANDONED_SECONDS = 3600
_CHUNK_BYTES = 2**16
_DIGEST_BYTES = hashlib.sha256().digest_size
_OUR_NAME = re.compile(r"[0-9a-f]{64}(?P<partial>\.\d+-\d+)?")


class HubCache:
    """Each file holds a digest and an answer. It was modified when it was fetched, and accessed when it was used.

    What cannot or must not go into the `lasting` folder goes into the `passing` one, which ends with the server.
    """

    def __init__(self, lasting: Path | None, passing: Path, most_bytes: int = _MOST_BYTES) -> None:
        self._passing, self._most_bytes = passing, most_bytes
        self._folders = [lasting, passing] if lasting else [passing]

    def recall(self, key: str, descriptor: int) -> float | None:
        """Writes the newest whole answer to the descriptor, and gives its age in seconds."""
        with open(descriptor, "wb", closefd=False) as target:
            for fetched, file in sorted(self._copies(key), reverse=True):
                with suppress(OSError), open(file, "rb") as source:
                    target.seek(0)
                    target.truncate()
                    if source.read(_DIGEST_BYTES) == _copy(key, source, target):
                        with suppress(OSError):
                            os.utime(source.fileno(), (time.time(), fetched))
                        return abs(time.time() - fetched)  # A clock that was set back must not keep it fresh.
        return None

    def keep(self, key: str, descriptor: int, lasts: bool) -> None:
        size = os.fstat(descriptor).st_size + _DIGEST_BYTES
        for folder in self._folders if lasts else [self._passing]:
            with suppress(OSError):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                if (
                    _is_private(folder)
                    and size <= self._most_bytes
                    and shutil.disk_usage(folder).free > size + _LEAST_FREE
                ):
                    _write(folder / _name(key), key, descriptor)
                    return self._trim(folder)
        return None

    def forget(self, key: str) -> None:
        for _, file in self._copies(key):
            with suppress(OSError):
                file.unlink()

    def _copies(self, key: str) -> list[tuple[float, Path]]:
        copies = []
        for file in (folder / _name(key) for folder in self._folders):
            with suppress(OSError):
                if _is_private(file.parent):
                    copies.append((file.stat().st_mtime, file))
        return copies

    def _trim(self, folder: Path) -> None:
        """Removes what a kill left half written, and then what was not used for the longest."""
        files = []
        for file in folder.iterdir():
            with suppress(OSError):  # Another check may have removed it.
                if name := _OUR_NAME.fullmatch(file.name):
                    status = file.stat()
                    if name["partial"] and time.time() - status.st_mtime > _ABANDONED_SECONDS:
                        file.unlink()
                    else:
                        files.append((status.st_atime, max(status.st_size, _LEAST_COUNTED), file))
        held = 0
        for _, size, file in sorted(files, reverse=True):
            held += size
            if held > self._most_bytes:
                file.unlink(missing_ok=True)


def _name(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


def _is_private(folder: Path) -> bool:
    status = folder.lstat()
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid() and not status.st_mode & 0o077


def _copy(key: str, source: BinaryIO, target: BinaryIO) -> bytes:
    """Gives the digest. The pieces are small, since every later rehearsal inherits this process's heap."""
    digest = hashlib.sha256(key.encode())
    while chunk := source.read(_CHUNK_BYTES):
        digest.update(chunk)
        target.write(chunk)
    return digest.digest()


def _write(file: Path, key: str, descriptor: int) -> None:
    with written_aside(file) as partial, open(descriptor, "rb", closefd=False) as source:
        try:
            with open(partial, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as target:
                source.seek(0)
                target.seek(_DIGEST_BYTES)
                digest = _copy(key, source, target)
                target.seek(0)
                target.write(digest)
        except OSError:
            partial.unlink(missing_ok=True)
            raise
