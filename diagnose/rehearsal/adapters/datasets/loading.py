"""Loads only a sample of big local files, and only the first rows of a Hub data set."""

import inspect
import os
import tempfile
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import datasets
import numpy as np
from datasets.arrow_reader import ReadInstruction

from diagnose.records.evidence import Evidence
from diagnose.rehearsal.core import Hooks, JobFiles, Mode, needing
from diagnose.rehearsal.standins.file_samples import (
    BUILDERS,
    PACKING,
    can_scan,
    is_packed,
    options_to_load,
    sample_file,
)
from diagnose.rehearsal.standins.long_records import write_longest
from diagnose.rehearsal.standins.row_maps import spread, stretch

WHOLE_BYTES = 64 * 2**20  # Files up to this size are converted whole, so their lengths and columns are exact.
_SAMPLE_BYTES = 4 * 2**20
_MAX_FILES = 16
_HUB_ROWS = 3000
_SCAN_SHARE = 1 / 6  # Of the timeout, for finding the longest rows.
_LOADING_ONLY = ("split", "streaming", "keep_in_memory", "verification_mode", "save_infos")


def install(
    hooks: Hooks,
    files: JobFiles,
    load: Callable[[Any, dict[str, Any]], Any],
    cut_saved: Callable[[str, Any], Any] = lambda name, data: data,
) -> None:
    substitutes = files.substitutes
    # Nothing is cached, and hashing a tokenizer takes seconds.
    hooks.wrap(datasets.fingerprint, "update_fingerprint")(lambda *_, **__: uuid.uuid4().hex[:16])

    @hooks.wrap(datasets.load, "load_dataset")
    def load_dataset(original: Any, *args: Any, **kwargs: Any) -> Any:
        options = dict(inspect.signature(original).bind(*args, **kwargs).arguments)
        options |= options.pop("config_kwargs", {})
        for ignored in ("cache_dir", "num_proc", "trust_remote_code"):
            options.pop(ignored, None)
        name = str(options["path"])
        if options.get("data_files"):
            options["data_files"] = _substituted(options["data_files"], substitutes)
        with needing("data set", _first_file(options.get("data_files")) if name in BUILDERS.values() else name):
            if name in substitutes:
                options = _stand_in_options(substitutes[name], options)
                if _was_saved_to_disk(options["path"]):
                    return select_splits(_as_splits(datasets.load_from_disk(options["path"])), options)
            return load(original, options)

    @hooks.wrap(datasets.load, "load_from_disk")
    def load_from_disk(original: Any, dataset_path: Any, *args: Any, **kwargs: Any) -> Any:
        with needing("data set", dataset_path):
            data = original(substitutes.get(str(dataset_path), dataset_path), *args, **kwargs)
        return data if files.shadow.was_written(f"{dataset_path}/state.json") else cut_saved(str(dataset_path), data)


def _substituted(files: Any, substitutes: dict[str, str]) -> Any:
    if isinstance(files, dict):
        return {split: _substituted(each, substitutes) for split, each in files.items()}
    if isinstance(files, list | tuple):
        return [_substituted(each, substitutes) for each in files]
    return substitutes.get(files, files) if isinstance(files, str) else files


def _first_file(files: Any) -> Any:
    while isinstance(files, dict | list | tuple) and files:
        files = next(iter(files.values() if isinstance(files, dict) else files))
    return files


def _stand_in_options(path: str, options: dict[str, Any]) -> dict[str, Any]:
    kept = {name: options[name] for name in ("split", "streaming") if name in options}
    of_file = options_to_load(path) if os.path.isfile(path) else None
    return kept | (of_file or {"path": path})


def _was_saved_to_disk(path: str) -> bool:
    return any(os.path.isfile(os.path.join(path, name)) for name in ("dataset_dict.json", "state.json"))


def _as_splits(data: Any) -> Any:
    return data if isinstance(data, dict) else datasets.DatasetDict(train=data)


def stream_builder(options: dict[str, Any]) -> Any:
    return datasets.load_dataset_builder(**{name: each for name, each in options.items() if name not in _LOADING_ONLY})


def data_files_of(builder: Any) -> dict[str, list[str]]:
    return {str(split): list(paths) for split, paths in (builder.config.data_files or {}).items()}


def wanted_splits(streams: Any, options: dict[str, Any]) -> list[str]:
    named = [split for split in streams if options.get("split") is None or str(split) in str(options["split"])]
    return named or list(streams)


class Samples:
    def __init__(self, mode: Mode, evidence: Evidence, timeout: float) -> None:
        self._mode, self._evidence, self._timeout = mode, evidence, timeout

    def load(self, original: Any, options: dict[str, Any]) -> Any:
        if self._mode.data == "whole" or options.get("streaming"):
            return original(**options)
        builder = stream_builder(options)
        files = data_files_of(builder)
        everything = [path for paths in files.values() for path in paths]
        local = bool(everything) and all(map(os.path.isfile, everything))
        if local and (sum(map(os.path.getsize, everything)) <= WHOLE_BYTES or builder.name not in BUILDERS.values()):
            return original(**options)
        streams = builder.as_streaming_dataset()
        splits = datasets.DatasetDict()
        for split in wanted_splits(streams, options):
            sample = self._from_files(original, options, builder, files[split]) if local else None
            splits[split] = sample if sample is not None else self._first_rows(builder, streams[split], split)
        return select_splits(splits, options)

    def _from_files(self, original: Any, options: dict[str, Any], builder: Any, paths: list[str]) -> Any:
        options = {name: value for name, value in options.items() if name not in ("name", "data_dir", "split")}
        options |= {"path": builder.name, "split": "train"}
        total = sum(map(os.path.getsize, paths))
        if total <= WHOLE_BYTES:
            return original(**options | {"data_files": paths})
        chosen = paths[:: -(-len(paths) // _MAX_FILES)]
        delimiter = getattr(builder.config, "delimiter", None) or getattr(builder.config, "sep", None) or ","
        folder, samples, represented = tempfile.mkdtemp(), [], 0.0
        for number, path in enumerate(chosen):
            samples.append(os.path.join(folder, f"{number}-{os.path.basename(path)}"))
            size = _SAMPLE_BYTES // len(chosen) // (PACKING if is_packed(path) else 1)
            cut = sample_file(builder.name, path, samples[-1], size, delimiter, tempfile.gettempdir())
            if cut is None:
                return None
            represented += os.path.getsize(path) * cut.share
        sample = original(**options | {"data_files": samples})
        self._evidence.sampled = self._evidence.lengths_estimated = self._evidence.rows_unseen = True
        length = round(len(sample) * total / represented)
        if not self._mode.finds_worst_batch:
            return stretch(sample, length)
        share, longest = len(sample) / length, os.path.join(folder, f"longest-{os.path.basename(paths[0])}")
        long_rows = sample.select([])
        # After a failure, the share says that only the sample was read.
        with suppress(ValueError, datasets.exceptions.DatasetsError):
            if all(map(can_scan, paths)):
                scanned = write_longest(builder.name, paths, longest, delimiter, self._timeout * _SCAN_SHARE)
                long_rows, share = original(**options | {"data_files": [longest], "features": sample.features}), scanned
        self._note_share(share)
        # Each long row occurs once, as it does in the file.
        places = np.arange(length) * len(sample) // length
        spots = np.linspace(0, length - 1, len(long_rows) + 2, dtype=int)[1:-1]
        places[spots] = len(sample) + np.arange(len(long_rows))
        return spread(datasets.concatenate_datasets([sample, long_rows]), places)

    def _note_share(self, share: float) -> None:
        self._evidence.share_of_rows_read = min(self._evidence.share_of_rows_read, share)

    def _first_rows(self, builder: Any, stream: Any, split: str) -> Any:
        limit = _HUB_ROWS if self._mode.finds_worst_batch else min(self._mode.sample_rows, _HUB_ROWS)
        if any(isinstance(kind, datasets.Image | datasets.Audio) for kind in (stream.features or {}).values()):
            limit //= 20
        rows = list(stream.take(limit + 1))
        sample = datasets.Dataset.from_list(rows, features=stream.features, split=datasets.Split(split))
        if len(rows) <= limit:
            return sample
        self._evidence.sampled = self._evidence.rows_unseen = True
        declared = (builder.info.splits or {}).get(split)
        if declared and declared.num_examples:
            self._note_share(len(sample) / declared.num_examples)
            return stretch(sample, declared.num_examples)
        self._evidence.lengths_estimated = self._evidence.lengths_unknown = True
        return sample


def select_splits(splits: Any, options: dict[str, Any]) -> Any:
    """Apply `split=` as `load_dataset` does: a name, a slice, a sum or a list of those."""
    split = options.get("split")
    if options.get("streaming"):
        streams = datasets.IterableDatasetDict({name: data.to_iterable_dataset() for name, data in splits.items()})
        return streams[split] if split else streams
    if split is None:
        return splits
    if isinstance(split, list | tuple):
        return [select_splits(splits, {"split": each}) for each in split]
    spec = "+".join(splits) if str(split) == "all" else str(split)
    parts = []
    for part in ReadInstruction.from_spec(spec).to_absolute({name: len(data) for name, data in splits.items()}):
        data = splits[part.splitname]
        parts.append(data.select(range(len(data))[part.from_ : part.to]))
    return parts[0] if len(parts) == 1 else datasets.concatenate_datasets(parts)
