"""Loads the data sets that a config names."""

import os
from typing import Any

import datasets

from diagnose.records.data_sources import DataSource
from diagnose.records.evidence import Evidence
from diagnose.rehearsal.core import JobCode
from diagnose.rehearsal.core.stops import quoted
from diagnose.rehearsal.standins.file_samples import BUILDERS, options_to_load


class NoData(Exception):
    """The message says why, and what to do about it."""


def _options(source: DataSource) -> dict[str, Any]:
    path = os.path.expanduser(source.path)
    return options_to_load(path) or {"path": path, "name": source.name, "data_files": source.files}


def _split(code: JobCode, source: DataSource) -> Any:
    if source.path in code.files.substitutes:  # A stand-in need not have the splits of what it stands for.
        splits = datasets.load_dataset(source.path)
        return splits.get(source.split.partition("[")[0]) or splits.get("train") or next(iter(splits.values()))
    if source.missing:
        raise FileNotFoundError(source.missing)
    if os.path.isfile(os.path.join(source.path, "state.json")):
        return datasets.load_from_disk(source.path)
    if os.path.isfile(os.path.join(source.path, "dataset_dict.json")):
        return datasets.load_from_disk(source.path)[source.split]
    options = _options(source)
    is_file = options["path"] in BUILDERS.values()
    return datasets.load_dataset(**options, split=source.split if not is_file or "[" in source.split else "train")


def load(code: JobCode, evidence: Evidence, source: DataSource) -> Any:
    """None for an optional split that does not exist."""
    try:
        rows = _split(code, source)
    except Exception as error:
        cause = " ".join(str(error.__cause__ or error).split()).split(". ")[0].rstrip(".")[:200]
        is_split = isinstance(error, KeyError) or "split" in cause.lower()
        if is_split and source.is_optional:
            return None
        if isinstance(error, datasets.exceptions.DatasetGenerationError) or (is_split and not source.missing):
            raise  # The data is there, so the real job fails in the same way.
        quoted(code, evidence, error.__cause__ or error)  # A parser's message may hold a row.
        raise NoData(
            f"the data set {source.path} cannot be loaded ({cause.replace(code.files.shadow.root, '')}). "
            f"Give a local stand-in with --substitute {source.path}=PATH"
        ) from None
    if not source.limit:
        return rows
    return rows.select(range(min(int(source.limit * len(rows) if source.limit < 1 else source.limit), len(rows))))


def joined(parts: list[Any]) -> Any:
    return datasets.concatenate_datasets(parts) if parts[1:] else parts[0] if parts else None
