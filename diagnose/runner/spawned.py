"""A rehearsal in a fresh interpreter, which does its imports first and then waits for its request."""

import gc
import os
import sys
from pathlib import Path

from diagnose.rehearsal import child
from diagnose.rehearsal.protocol import Request, decode
from diagnose.rehearsal.shortcuts import import_shortcuts

REQUEST_FILE = "request.json"
WITH_TORCH = "--with-torch"


def main() -> None:
    if WITH_TORCH in sys.argv:
        gc.disable()  # Collecting while millions of long-lived objects are made only costs time.
        with import_shortcuts():
            child.import_libraries(child.extensions()[0])
        gc.freeze()
        gc.enable()
    if name := b"".join(iter(lambda: os.read(0, 4096), b"")):
        folder = Path(os.fsdecode(name))
        child.run(decode(Request, (folder / REQUEST_FILE).read_bytes()), folder, guard_line=int(sys.argv[1]))
