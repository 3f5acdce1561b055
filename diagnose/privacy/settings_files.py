"""Finds the files of settings that a job may read by itself."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from diagnose.jobs.job import Job

_LARGEST = 2**16  # A larger file is data.
_NAME = re.compile(r"[\w./-]{0,200}\.(?:ya?ml|json|toml|ini|cfg|env)")
_HYDRA_FOLDERS = {"conf", "config", "configs"}


def settings_files(job: Job) -> Iterator[Path]:
    """The small files that the job names, those in Hydra's folder, and the file of `load_dotenv()`."""
    nodes = (node for source in job.sources.values() for node in ast.walk(source.tree))
    strings = {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    strings |= {word.rpartition("=")[2] for word in job.arguments}
    folders = {job.cwd, job.entry.path.parent}
    named = {folder / each for folder in folders for each in (*strings, ".env") if _NAME.fullmatch(each)}
    hydra = (folder / each for folder in folders for each in strings & _HYDRA_FOLDERS)
    for path in named | {path for folder in hydra for path in folder.rglob("*.yaml")}:
        with suppress(OSError):
            if path.is_file() and path.stat().st_size <= _LARGEST:
                yield path
