"""Writes a patched job over the user's files: each file whole or not at all, and never over newer content."""

import os
from pathlib import Path

from diagnose.jobs.job import Job
from diagnose.jobs.source import Generated
from diagnose.system.whole_files import replace_files

_BY_HAND = "or apply the diff by hand."


class NotWritten(Exception):
    pass


def write_job(original: Job, patched: Job) -> None:
    own = {file: source for file, source in original.sources.items() if not isinstance(source, Generated)}
    new = {file: patched.sources[file].raw for file in own}
    changed = {Path(file).resolve(): new[file] for file, source in own.items() if source.raw != new[file]}

    def require_unchanged() -> None:
        for file, source in own.items():
            # Another check may just have written this very fix.
            if not source.path.is_file() or source.path.read_bytes() not in (source.raw, new[file]):
                raise NotWritten(f"{source.path.name} changed while it was being checked. Run the check again.")

    try:
        require_unchanged()
        for path in changed:
            if not os.access(path.parent, os.W_OK):
                raise NotWritten(f"the folder {path.parent} is read-only. Make it writable, {_BY_HAND}")
            if not os.access(path, os.W_OK):
                raise NotWritten(f"{path.name} is read-only. Make it writable, {_BY_HAND}")
        replace_files(changed, last_look=require_unchanged)
    except OSError as error:
        raise NotWritten(f"the file could not be written ({error.strerror}). Correct that, {_BY_HAND}") from None
