"""Opens `.zst` files as `gzip.open` opens its own, through Arrow, since Python has no reader before 3.14."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any


class _Borrowed(io.BufferedReader):
    def close(self) -> None:
        """Arrow closes what it has read."""


class _Unpacked(io.RawIOBase):
    def __init__(self, stored: Any) -> None:
        self._stored = stored
        self._rewind()

    def _rewind(self) -> None:
        import pyarrow as pa  # Other formats must work without it.

        self._stored.seek(0)
        self._stream, self._position = pa.CompressedInputStream(_Borrowed(self._stored), "zstd"), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count: int = self._stream.readinto(buffer)
        self._position += count
        return count

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        wanted = offset + self._position * (whence == io.SEEK_CUR)
        if wanted < self._position:
            self._rewind()
        while self._position < wanted and self.read(min(wanted - self._position, 2**20)):
            pass
        return self._position


@contextmanager
def open(file: Any, mode: str = "rb") -> Iterator[IO[bytes]]:
    """It reads from an open file, and writes to a path."""
    if mode == "rb":
        yield io.BufferedReader(_Unpacked(file))
        return
    import pyarrow as pa

    content = io.BytesIO()
    yield content
    # In one piece, so that the frame gives its size, which some readers need.
    Path(file).write_bytes(pa.compress(content.getbuffer(), "zstd"))
