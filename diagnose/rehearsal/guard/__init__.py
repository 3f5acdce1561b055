"""Keeps a rehearsal from leaving any trace. It guards against accidents, and is no sandbox for hostile code."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from diagnose.rehearsal.stage import Stage


def install(stage: Stage, folder: Path, line_descriptor: int) -> None:
    # Imported here because most of these need the stage, which needs this package's shadow.
    from diagnose.rehearsal.guard import arrow, caches, commands, files, kernel, native_files, network, services, sqlite
    from diagnose.rehearsal.guard.line import Line

    shadow, line = stage.shadow, Line(line_descriptor)
    shadow.open_folder(shadow.mirrored(os.path.dirname(stage.request.entry)))
    cwd = shadow.open_folder(shadow.mirrored(stage.request.cwd))
    caches.use_fresh_data_cache(folder)
    stage.evidence.kernel_guard = kernel.confine(folder, line, stage.request.allows_unguarded)
    os.chdir(cwd)
    for part in (files, native_files, arrow, sqlite, commands, services):
        part.install(stage)
    network.install(stage, line)
