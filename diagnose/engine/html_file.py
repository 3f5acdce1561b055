"""Writes the HTML report, and never over a file that is not one."""

import os
from collections.abc import Sequence
from pathlib import Path

from diagnose.engine.registry import render
from diagnose.records.errors import UsageError
from diagnose.records.result import Result
from diagnose.system.whole_files import replace_files

_MARK = b'<meta name="generator" content="diagnose">'
_MARK_WITHIN = 512


def require_writable(path: Path) -> None:
    """Asked before the work too, so that none is lost."""
    try:
        if path.exists():
            if not path.is_file():
                raise UsageError(f"{path} is not a regular file. Name one for the report, such as report.html.")
            with open(path, "rb") as stream:
                start = stream.read(_MARK_WITHIN)
            if start and _MARK not in start:
                raise UsageError(f"{path} exists and is not a report of diagnose. Name another file, or remove it.")
        folder = next(each for each in Path(os.path.realpath(path)).parents if each.exists())
    except OSError as error:
        raise _unwritable(path, error.strerror) from None
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise _unwritable(path, f"{folder} is not a folder that you can write to")


def write_html(results: Sequence[Result], path: Path) -> None:
    write_page(render("html", results), path)


def write_page(page: str, path: Path) -> None:
    require_writable(path)
    target = Path(os.path.realpath(path))
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        replace_files({target: page.encode()})
    except OSError as error:
        raise _unwritable(path, error.strerror) from None


def _unwritable(path: Path, cause: str | None) -> UsageError:
    return UsageError(f"The report cannot be written to {path}: {cause}. Name another file.")
