"""The stored format: a header, then rows, one JSON object a line. Later releases must keep reading version 1."""

import json
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

from diagnose.records.errors import UsageError
from diagnose.secrets import redact

FORMAT = "diagnose-profile"
VERSION = 1
SUFFIX = ".profile"
HOST, ALLOCATED, RESERVED = "host", "allocated", "reserved"

_LONGEST_HEADER = 2**16
_LARGEST_NUMBER = 2**63


@dataclass
class Row:
    """What happened since the row before. `peak` and `rest` hold bytes, by series."""

    seconds: float
    steps: int  # Finished by the row's end.
    phase: str  # At the row's end.
    peak: dict[str, dict[str, int]]  # Then by phase.
    rest: dict[str, int] = field(default_factory=dict)  # The least that was held at the end of a step.


@dataclass
class Recording:
    job: str
    ram_limit_bytes: int
    first_step: int = 0  # Steps that a resumed job had already finished.
    device: str | None = None
    device_limit_bytes: int = 0
    rows: list[Row] = field(default_factory=list)
    ended: bool = False
    exit_status: int | None = None  # Negative for a signal. None if a Trainer stopped short.
    damaged_lines: int = 0


def numbered(path: Path) -> Iterator[Path]:
    yield path
    yield from (path.with_name(f"{path.stem}-{number}{path.suffix}") for number in count(2))


class Writer:
    """Each line goes straight to the kernel, so it outlives the process. Only creating it can raise `OSError`."""

    def __init__(self, path: Path, job: str, ram_limit_bytes: int, first_step: int = 0) -> None:
        self.path = path
        self._stream = open(path, "xb+", buffering=0)  # noqa: SIM115
        self._failed = False
        self._append(
            format=FORMAT, version=VERSION, job=redact(job), ram_limit_bytes=ram_limit_bytes, first_step=first_step
        )

    def write(self, **fields: object) -> None:
        if self._failed:
            return
        try:
            self._append(**fields)
        except OSError as error:
            self._failed = True
            print(f"diagnose: the recording stops here ({error.strerror}). The job goes on.", file=sys.stderr)

    def _append(self, **fields: object) -> None:
        self._stream.write(json.dumps(fields, separators=(",", ":")).encode() + b"\n")

    def close(self) -> Recording:
        """Read back through the open file, since the job may have emptied its folder."""
        with self._stream, open(self._stream.fileno(), "rb", closefd=False) as stream:
            stream.seek(0)
            return _read(stream, self.path.name)


def load_recording(path: Path) -> Recording:
    try:
        with open(path, "rb") as stream:
            return _read(stream, str(path))
    except OSError as error:
        raise UsageError(
            f"{path} cannot be read: {error.strerror}. Give the {SUFFIX} file that `diagnose profile` wrote."
        ) from None


def _read(stream: BinaryIO, name: str) -> Recording:
    recording = _read_header(stream.readline(_LONGEST_HEADER), name)
    for line in stream:
        try:
            _add(recording, json.loads(line))
        except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
            recording.damaged_lines += line.endswith(b"\n")  # A kill may cut the last line short.
    return recording


def _read_header(line: bytes, name: str) -> Recording:
    try:
        header = json.loads(line)
        if header["format"] != FORMAT:
            raise ValueError
        if _size(header["version"]) > VERSION:
            raise UsageError(
                f"{name} is a version {header['version']} recording, and this release reads up to version {VERSION}. "
                "Upgrade pytest-diagnose."
            )
        return Recording(str(header["job"]), _size(header["ram_limit_bytes"]), _size(header["first_step"]))
    except (ValueError, TypeError, KeyError, RecursionError):
        raise UsageError(f"{name} is not a recording. Give the {SUFFIX} file that `diagnose profile` wrote.") from None


def _add(recording: Recording, fields: dict[str, Any]) -> None:
    """Fields and kinds of line that a later release may add are passed over."""
    if "peak" in fields.keys():  # noqa: SIM118 - any other JSON value must raise
        row = Row(
            float(fields["seconds"]),
            _size(fields["steps"]),
            str(fields["phase"]),
            {series: _sizes(phases) for series, phases in fields["peak"].items() if phases},
            _sizes(fields.get("rest", {})),
        )
        reached = recording.rows[-1].steps if recording.rows else recording.first_step
        if not math.isfinite(row.seconds) or row.steps < reached:
            raise ValueError
        recording.rows.append(row)
    elif "device" in fields:
        recording.device_limit_bytes, recording.device = _size(fields["limit_bytes"]), str(fields["device"])
    elif "exit_status" in fields:
        if not isinstance(fields["exit_status"], int | None):
            raise ValueError
        recording.ended, recording.exit_status = True, fields["exit_status"]


def _sizes(fields: dict[str, Any]) -> dict[str, int]:
    return {name: _size(value) for name, value in fields.items()}


def _size(value: object) -> int:
    if not isinstance(value, int) or not 0 <= value < _LARGEST_NUMBER:
        raise ValueError
    return value
