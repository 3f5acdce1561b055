"""Lets `datasets` work as it really would, on a share of a Hub or saved data set."""

import hashlib
import inspect
import os
from pathlib import Path
from typing import Any

import datasets
from datasets.arrow_writer import ArrowWriter

from diagnose.memory.host.record import DataSource, Sampling
from diagnose.records.evidence import Evidence
from diagnose.rehearsal.adapters.datasets.loading import data_files_of, select_splits, stream_builder, wanted_splits
from diagnose.rehearsal.core import Events, Hooks, Mode
from diagnose.rehearsal.events import Aside, Chunking, SourceRead
from diagnose.rehearsal.standins.data_files import WHOLE_SHARE_BYTES
from diagnose.rehearsal.standins.file_samples import is_packed
from diagnose.system.whole_files import written_aside

_PEEKED_ROWS = 100
_FEWEST_ROWS = 16
_CHUNKS_HELD = 2  # A reader's variables still hold the rows and the table of one chunk while it builds the next.
_ASSUMED_BYTES = 2**30  # Gives the shares of a data set of unknown size a meaning.


def _is_read_in_chunks(builder: Any, paths: list[str]) -> bool:
    """Of so many bytes. Other readers show their bounds only on a larger sample."""
    if builder.name == "json" and not builder.config.field:
        with open(paths[0], "rb") as stream:
            return stream.read(1) == b"{" and stream.readline().rstrip().endswith(b"}") and bool(stream.read(1))
    return builder.name == "text" and builder.config.sample_by == "line" and not is_packed(paths[0])


class Shares:
    def __init__(self, mode: Mode, sampling: Sampling, evidence: Evidence, events: Events, scratch: str) -> None:
        self._first_bytes, self._asked = mode.sample_bytes or 0, sampling.share
        self._evidence, self._events, self._scratch = evidence, events, scratch

    def _share(self, size: float) -> float:
        return min(self._asked, 1.0) if self._asked else self._first_bytes / size if size > WHOLE_SHARE_BYTES else 1.0

    def _note(self, name: str, size: int | None, share: float, rows: int) -> None:
        self._evidence.sampled = True
        self._events.announce(SourceRead(DataSource(name, size, share, rows)))

    def _first_rows(self, stream: Any, count: int, key: object) -> Any:
        """As a memory-mapped table, like a real download. It serves this check's later runs too."""
        name = hashlib.sha1(repr((key, count)).encode()).hexdigest()
        path = Path(self._scratch, f"rows-{name}.arrow")
        if not os.path.exists(path):
            rows = stream.decode(False) if stream.features and hasattr(stream, "decode") else stream
            with written_aside(path) as partial, ArrowWriter(features=stream.features, path=str(partial)) as writer:
                for table in rows.take(count).with_format("arrow").iter(_PEEKED_ROWS):
                    writer.write_table(table)
                writer.finalize()
        return datasets.Dataset.from_file(str(path))

    def _from_hub(self, builder: Any, options: dict[str, Any]) -> Any:
        streams, declared = builder.as_streaming_dataset(), builder.info.splits or {}
        key = builder.cache_dir, options.get("data_files")
        peeked = {
            split: self._first_rows(streams[split], _PEEKED_ROWS, (key, split))
            for split in wanted_splits(streams, options)
        }
        row_bytes = {split: max(rows.data.nbytes / max(len(rows), 1), 1) for split, rows in peeked.items()}
        lengths = {split: getattr(declared.get(split), "num_examples", 0) for split in peeked}
        size = int(sum(row_bytes[split] * lengths[split] for split in peeked)) if all(lengths.values()) else None
        share = self._share(size or _ASSUMED_BYTES)
        splits, counts = datasets.DatasetDict(), {}
        for split in peeked:
            counts[split] = max(round((lengths[split] or _ASSUMED_BYTES / row_bytes[split]) * share), _FEWEST_ROWS)
            splits[split] = self._first_rows(streams[split], counts[split], (key, split))
        longest = max(counts, key=counts.__getitem__)
        if share < 1 and len(splits[longest]) == counts[longest]:
            self._note(
                str(options["path"]), size, counts[longest] / lengths[longest] if size else share, counts[longest]
            )
        return splits

    def load(self, original: Any, options: dict[str, Any]) -> Any:
        with self._events.during(Aside()):
            builder = stream_builder(options)
            paths = [path for each in data_files_of(builder).values() for path in each]
            splits = None if paths and all(map(os.path.isfile, paths)) else self._from_hub(builder, options)
        if splits is not None:
            if options.get("keep_in_memory"):
                splits = splits.map(keep_in_memory=True, batched=True)
            return select_splits(splits, options)
        chunk = getattr(builder.config, "chunksize", None)
        if chunk and not options.get("streaming") and _is_read_in_chunks(builder, paths):
            self._events.announce(Chunking(_CHUNKS_HELD * chunk / max(*map(os.path.getsize, paths), 1)))
        return original(**options)

    def cut_saved(self, name: str, data: Any) -> Any:
        splits = data if isinstance(data, dict) else {"": data}
        size = sum(each.data.nbytes for each in splits.values())
        share = self._share(size)
        if share >= 1 or not all(each.cache_files for each in splits.values()):
            return data
        cut = {
            split: each.select(range(min(max(round(len(each) * share), _FEWEST_ROWS), len(each))))
            for split, each in splits.items()
        }
        longest = max(splits, key=lambda split: len(splits[split]))
        self._note(
            os.path.basename(name.rstrip(os.sep)), size, len(cut[longest]) / len(splits[longest]), len(cut[longest])
        )
        return datasets.DatasetDict(cut) if isinstance(data, dict) else cut[""]

    def install(self, hooks: Hooks) -> None:
        wrap, evidence, events = hooks.wrap, self._evidence, self._events

        @wrap(datasets.Dataset, "map")
        def in_process(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
            bound = inspect.signature(original).bind(self, *args, **kwargs | {"num_proc": None})
            bound.apply_defaults()
            options = bound.arguments
            sizes = [options["batch_size"] if options["batched"] else 1, options["writer_batch_size"] or 1000]
            is_bounded = self.cache_files and not options["keep_in_memory"] and all(size and size > 0 for size in sizes)
            events.announce(
                Chunking(max(sizes) / max(len(self), 1) if is_bounded else None, kwargs.get("num_proc") or 1)
            )
            return original(self, *args, **kwargs | {"num_proc": None})

        @wrap(datasets.Dataset, "select")
        def within_the_sample(original: Any, self: Any, indices: Any, *args: Any, **kwargs: Any) -> Any:
            if evidence.sampled and isinstance(indices, range) and indices.stop > len(self):
                indices = range(len(self) * indices.start // indices.stop, len(self), indices.step)
            return original(self, indices, *args, **kwargs)

        @wrap(datasets.Dataset, "train_test_split")
        def split_the_sample(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
            bound = inspect.signature(original).bind(self, *args, **kwargs)
            for name, share in (("test_size", 0.4), ("train_size", 0.5)):
                if evidence.sampled and type(count := bound.arguments.get(name)) is int:
                    bound.arguments[name] = max(min(count, int(len(self) * share)), 1)
            return original(*bound.args, **bound.kwargs)
