"""Keeps a rehearsal from leaving any trace. It guards against accidents, and is no sandbox for hostile code."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from diagnose.system import SYSTEM

if TYPE_CHECKING:
    from diagnose.rehearsal.stage import Stage


def install(stage: Stage, folder: Path, use_kernel: int) -> None:
    # Imported here because these need the stage, which needs this package's shadow.
    from diagnose.rehearsal.guard import caches, commands, files, native_files, network, services

    shadow = stage.shadow
    shadow.open_folder(shadow.mirrored(os.path.dirname(stage.request.entry)))
    os.chdir(shadow.open_folder(shadow.mirrored(stage.request.cwd)))
    caches.use_fresh_data_cache(folder)
    stage.evidence.kernel_guard = bool(use_kernel) and SYSTEM.allow_writes_only_in([shadow.scratch, "/dev"])
    if stage.request.is_for_keras and not stage.evidence.kernel_guard:
        raise OSError("only Linux's Landlock can keep TensorFlow from writing to your files")
    for part in (files, native_files, commands, network, services):
        part.install(stage)
