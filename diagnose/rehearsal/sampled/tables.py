"""Lets `datasets` work as it really would, on a share of a Hub or saved data set."""

import hashlib
import inspect
import os
from typing import Any

import datasets

from diagnose.memory.host.record import DataSource
from diagnose.rehearsal.sampled.files import FIRST_SAMPLE, WHOLE_UP_TO
from diagnose.rehearsal.sampled.meter import Meter
from diagnose.rehearsal.stage import Stage
from diagnose.rehearsal.standins.loading import Loading, data_files_of, select_splits, stream_builder, wanted_splits

_PEEKED_ROWS = 100
_FEWEST_ROWS = 16
_ASSUMED_BYTES = 2**30  # Gives the shares of a data set of unknown size a meaning.


def _share(meter: Meter, size: float) -> float:
    asked = meter.run.sampling.share
    return min(asked, 1.0) if asked else FIRST_SAMPLE / size if size > WHOLE_UP_TO else 1.0


def _note(stage: Stage, name: str, size: int | None, share: float, rows: int) -> None:
    stage.evidence.sampled = True
    stage.shared(Meter).run.sources.append(DataSource(name, size, share, rows))


def _first_rows(stage: Stage, stream: Any, count: int, key: object) -> Any:
    """As a memory-mapped table, like a real download. It serves this check's later runs too."""
    name = hashlib.sha1(repr((key, count)).encode()).hexdigest()
    path = os.path.join(stage.shadow.scratch, f"rows-{name}.arrow")
    if not os.path.exists(path):
        rows = stream.decode(False) if stream.features and hasattr(stream, "decode") else stream
        with datasets.arrow_writer.ArrowWriter(features=stream.features, path=f"{path}.{os.getpid()}") as writer:
            for table in rows.take(count).with_format("arrow").iter(_PEEKED_ROWS):
                writer.write_table(table)
            writer.finalize()
        os.replace(f"{path}.{os.getpid()}", path)
    return datasets.Dataset.from_file(path)


def _from_hub(stage: Stage, builder: Any, options: dict[str, Any]) -> Any:
    meter: Meter = stage.shared(Meter)
    streams, declared = builder.as_streaming_dataset(), builder.info.splits or {}
    key = builder.cache_dir, options.get("data_files")
    peeked = {
        split: _first_rows(stage, streams[split], _PEEKED_ROWS, (key, split))
        for split in wanted_splits(streams, options)
    }
    row_bytes = {split: max(rows.data.nbytes / max(len(rows), 1), 1) for split, rows in peeked.items()}
    lengths = {split: getattr(declared.get(split), "num_examples", 0) for split in peeked}
    size = int(sum(row_bytes[split] * lengths[split] for split in peeked)) if all(lengths.values()) else None
    share = _share(meter, size or _ASSUMED_BYTES)
    splits, counts = datasets.DatasetDict(), {}
    for split in peeked:
        counts[split] = max(round((lengths[split] or _ASSUMED_BYTES / row_bytes[split]) * share), _FEWEST_ROWS)
        splits[split] = _first_rows(stage, streams[split], counts[split], (key, split))
    longest = max(counts, key=counts.__getitem__)
    if share < 1 and len(splits[longest]) == counts[longest]:
        _note(stage, str(options["path"]), size, counts[longest] / lengths[longest] if size else share, counts[longest])
    return splits


def _load(stage: Stage, original: Any, options: dict[str, Any]) -> Any:
    meter: Meter = stage.shared(Meter)
    with meter.aside():
        builder = stream_builder(options)
        paths = [path for each in data_files_of(builder).values() for path in each]
        splits = None if paths and all(map(os.path.isfile, paths)) else _from_hub(stage, builder, options)
    if splits is not None:
        if options.get("keep_in_memory"):
            splits = splits.map(keep_in_memory=True, batched=True)
        return select_splits(splits, options)
    chunk = getattr(builder.config, "chunksize", None)
    if chunk and not options.get("streaming") and _is_read_in_chunks(builder, paths):
        meter.may_batch(chunk / max(*map(os.path.getsize, paths), 1))
    return original(**options)


def _is_read_in_chunks(builder: Any, paths: list[str]) -> bool:
    """Of so many bytes. Other readers show their bounds only on a larger sample."""
    if builder.name == "json" and not builder.config.field:
        with open(paths[0], "rb") as stream:
            return stream.read(1) == b"{" and stream.readline().rstrip().endswith(b"}") and bool(stream.read(1))
    return builder.name == "text" and builder.config.sample_by == "line" and not paths[0].endswith(".gz")


def _cut_saved(stage: Stage, name: str, data: Any) -> Any:
    splits = data if isinstance(data, dict) else {"": data}
    size = sum(each.data.nbytes for each in splits.values())
    share = _share(stage.shared(Meter), size)
    if share >= 1 or not all(each.cache_files for each in splits.values()):
        return data
    cut = {
        split: each.select(range(min(max(round(len(each) * share), _FEWEST_ROWS), len(each))))
        for split, each in splits.items()
    }
    longest = max(splits, key=lambda split: len(splits[split]))
    _note(
        stage, os.path.basename(name.rstrip(os.sep)), size, len(cut[longest]) / len(splits[longest]), len(cut[longest])
    )
    return datasets.DatasetDict(cut) if isinstance(data, dict) else cut[""]


def install(stage: Stage) -> None:
    meter: Meter = stage.shared(Meter)
    wrap, loading = stage.patches.wrap, stage.shared(Loading)
    loading.load = lambda original, options: _load(stage, original, options)
    loading.cut_saved = lambda name, data: _cut_saved(stage, name, data)

    @wrap(datasets.Dataset, "map")
    def in_process(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        bound = inspect.signature(original).bind(self, *args, **kwargs | {"num_proc": None})
        bound.apply_defaults()
        options = bound.arguments
        sizes = [options["batch_size"] if options["batched"] else 1, options["writer_batch_size"] or 1000]
        if self.cache_files and not options["keep_in_memory"] and all(size and size > 0 for size in sizes):
            meter.may_batch(max(sizes) / max(len(self), 1))
        meter.current.helpers = max(meter.current.helpers, kwargs.get("num_proc") or 1)
        return original(self, *args, **kwargs | {"num_proc": None})

    @wrap(datasets.Dataset, "select")
    def within_the_sample(original: Any, self: Any, indices: Any, *args: Any, **kwargs: Any) -> Any:
        if meter.run.main_source and isinstance(indices, range) and indices.stop > len(self):
            indices = range(len(self) * indices.start // indices.stop, len(self), indices.step)
        return original(self, indices, *args, **kwargs)

    @wrap(datasets.Dataset, "train_test_split")
    def split_the_sample(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        bound = inspect.signature(original).bind(self, *args, **kwargs)
        for name, share in (("test_size", 0.4), ("train_size", 0.5)):
            if meter.run.main_source and type(count := bound.arguments.get(name)) is int:
                bound.arguments[name] = max(min(count, int(len(self) * share)), 1)
        return original(*bound.args, **bound.kwargs)
