"""Keeps a rehearsal from leaving any trace. It guards against accidents, and is no sandbox for hostile code."""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

from diagnose.records.evidence import Evidence
from diagnose.rehearsal.core import Hooks, JobCode
from diagnose.rehearsal.guard import (
    arrow,
    commands,
    files,
    kernel,
    native_files,
    network,
    remote_code,
    services,
    sqlite,
    tensorflow,
)
from diagnose.rehearsal.guard.line import Line
from diagnose.rehearsal.protocol import Request

NAME = "the guard"


def install(hooks: Hooks, request: Request, evidence: Evidence, code: JobCode, folder: Path, descriptor: int) -> None:
    shadow, line = code.files.shadow, Line(descriptor)
    shadow.open_folder(shadow.mirrored(os.path.dirname(request.entry)))
    cwd = shadow.open_folder(shadow.mirrored(request.cwd))
    _use_fresh_data_cache(folder)
    evidence.kernel_guard = kernel.confine(folder, line, request.allows_unguarded)
    os.chdir(cwd)
    for part in (files, native_files, arrow, sqlite):
        part.install(hooks, shadow)
    commands.install(hooks, code, evidence)
    services.install(hooks, code, evidence, request.imports)
    network.install(hooks, shadow, evidence, line)
    if request.is_for_keras:
        tensorflow.install(hooks, evidence)
    if request.refuses_remote_code:
        hooks.when_imported("transformers.dynamic_module_utils", partial(remote_code.install, hooks))


def _use_fresh_data_cache(folder: Path) -> None:
    """Rows that one rehearsal sampled must not serve the next."""
    (folder / "tmp").mkdir()
    tempfile.tempdir = os.environ["TMPDIR"] = str(folder / "tmp")
    if datasets := sys.modules.get("datasets"):
        datasets.config.HF_DATASETS_CACHE = folder / "datasets"
        datasets.disable_caching()
