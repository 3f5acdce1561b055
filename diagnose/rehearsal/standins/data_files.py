"""Gives the job a sample in place of a big file or folder that it reads by itself, whatever it reads it with."""

import itertools
import math
import os
import sys
import tempfile
import threading
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from types import FrameType
from typing import Any

from diagnose.memory.host.record import DataSource, Sampling
from diagnose.records.evidence import Evidence
from diagnose.records.sizes import KIB, MIB
from diagnose.rehearsal.core import Events, JobCode, Mode
from diagnose.rehearsal.events import Aside, SourceRead, SourceUncut
from diagnose.rehearsal.standins.array_files import holds_examples, table_bytes, write_rows
from diagnose.rehearsal.standins.file_samples import PACKING, Sample, format_of, is_one_object, is_packed, sample_file
from diagnose.system.ownership import is_installed

_NEVER_CUT = 256 * KIB  # Label maps and the like.
_SHARD_BYTES = 32 * KIB  # Rather than cut shards finer, fewer of them are listed.
_FEW_FILES = 16
_MANY_MEDIA, _MEDIA_KEPT = 2048, 256
_READ_LAZILY = ("datasets", "timm", "torchvision")
_SAME_LENGTH = 0.15
WHOLE_SHARE_BYTES = 2 * MIB  # Less is not worth cutting into shares.
_WHOLE_BYTES = 16 * MIB  # Read eagerly, that may take a gigabyte.
# A table is an array or a JSON object. The job may look its rows up, so only a large one is cut.
_WHOLE_TABLE_BYTES, _WHOLE_TABLE_SHARE_BYTES = 256 * MIB, 16 * MIB
_MEDIA = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff", ".wav", ".flac", ".mp3", ".ogg", ".npy", ".npz")
_READ_MODEL_FILES = ("transformers", "tokenizers", "huggingface_hub", "peft", "evaluate", "importlib")
_VOCABULARIES = ("vocab", "merges", "tokenizer")


@dataclass(frozen=True)
class Policy:
    whole_up_to: int
    sample_bytes: int
    whole_tables_up_to: float
    share: float | None = None  # In place of the first two sizes.
    leaves_to_datasets: bool = False  # `load_dataset` has a stand-in of its own, which keeps true lengths.

    def share_of(self, size: float) -> float:
        if self.share is not None:
            return self.share if size > _NEVER_CUT else 1.0
        return self.sample_bytes / size if size > self.whole_up_to else 1.0


class DataFiles:
    def __init__(self, policy: Policy, evidence: Evidence, code: JobCode, events: Events) -> None:
        self._policy, self._evidence, self._code, self._events = policy, evidence, code, events
        self._shadow = code.files.shadow
        self._samples: dict[str, str | None] = {}
        self._listed: dict[str, set[str]] = {}  # By folder, the names that are left out.
        self._shards: dict[str, tuple[float, DataSource]] = {}  # By file, its own share, and its folder.
        self._holds_examples = cache(holds_examples)
        self._line_files: list[Sample] = []

    def _on_sample(self, source: DataSource) -> None:
        evidence = self._evidence
        evidence.sampled |= source.share < 1
        if source.share < 1 and self._policy.leaves_to_datasets:
            evidence.rows_unseen = evidence.lengths_estimated = evidence.lengths_unknown = True
        self._events.announce(SourceRead(source))

    def sample_of(self, path: str, opening: bool) -> str | None:
        """Asking for a file's size starts no sample where the reader may yet turn out to be `datasets`."""
        kind = "array" if path.lower().endswith(".npy") else format_of(path)
        if kind is None or (kind == "array" and self._leaves_array(path)):
            return None
        with self._shadow.unguarded():
            real = os.path.realpath(self._shadow.for_reading(path))
            if real not in self._samples and (
                not self._is_data(real) or (self._policy.leaves_to_datasets and not opening)
            ):
                return None
            if not self._is_for_the_job():
                return None
            if real not in self._samples:
                name = os.path.basename(path)
                self._samples[real] = self._cut_array(real, name) if kind == "array" else self._cut(kind, real, name)
            return self._samples[real]

    def _leaves_array(self, path: str) -> bool:
        """Also in a folder of examples, where remembering each file would look like a leak."""
        if self._policy.leaves_to_datasets and not _is_loaded_whole():
            return True
        with self._shadow.unguarded():
            real = os.path.realpath(self._shadow.for_reading(path))
            return not os.path.isfile(real) or self._holds_examples(os.path.dirname(real))

    def _is_data(self, real: str) -> bool:
        is_vocabulary = any(word in os.path.basename(real).lower() for word in _VOCABULARIES)
        return os.path.isfile(real) and not (is_vocabulary or self._shadow.is_ours(real) or is_installed(real))

    def _cut(self, kind: str, real: str, name: str) -> str | None:
        size = os.path.getsize(real)
        share, folder = self._shards.get(
            real, (self._policy.share_of(size * (PACKING if is_packed(real) else 1)), None)
        )
        is_table = kind == "json" and share < 1 and is_one_object(real)
        if is_table and (folder or size <= self._policy.whole_tables_up_to):
            self._leave_whole(name, size)
            return None
        if share >= 1:
            if size > _NEVER_CUT and not folder:
                self._on_sample(DataSource(name, size, 1.0, 0))
            return None
        with self._events.during(Aside()):
            path = os.path.join(tempfile.mkdtemp(), name)
            sample = sample_file(kind, real, path, max(int(size * share), 1), scratch=self._shadow.scratch)
            if sample and kind == "text" and not (folder or is_packed(real)):
                sample = self._lined_up(path, sample)
        if sample is None:
            self._events.announce(SourceUncut(name))
            return None
        if folder:
            folder.rows += sample.rows
        else:
            self._on_sample(DataSource(name, size, sample.share, sample.rows, is_table))
        return path

    def _cut_array(self, real: str, name: str) -> str | None:
        size, together = os.path.getsize(real), table_bytes(real)
        if together <= self._policy.whole_tables_up_to or (share := self._policy.share_of(together)) >= 1:
            self._leave_whole(name, size)
            return None
        with self._events.during(Aside()):
            path = os.path.join(tempfile.mkdtemp(), name)
            rows, share = write_rows(real, path, share)
        self._on_sample(DataSource(name, size, share, rows, is_table=True))
        return path

    def _leave_whole(self, name: str, size: int) -> None:
        if size > _WHOLE_BYTES:
            self._events.announce(SourceUncut(name))

    def _lined_up(self, path: str, sample: Sample) -> Sample:
        """Sources and their translations lie in two files, whose samples must have equally many lines too."""
        for other in self._line_files:
            if math.isclose(sample.rows / sample.share, other.rows / other.share, rel_tol=_SAME_LENGTH):
                with open(path, "rb") as stream:
                    lines = [line.rstrip(b"\n") + b"\n" for line in stream]
                with open(path, "wb") as stream:
                    stream.writelines(itertools.islice(itertools.cycle(lines), other.rows))
                return Sample(other.rows, sample.share * other.rows / sample.rows)
        self._line_files.append(sample)
        return sample

    def left_out_of(self, folder: Any) -> set[str]:
        """The names to hide when a folder of many data files is listed."""
        if self._shadow.busy or not isinstance(folder, str | os.PathLike) or not self._is_for_the_job():
            return set()
        with self._shadow.unguarded():
            real = self._shadow.real(os.path.realpath(folder))
            if real not in self._listed:
                ours = self._shadow.is_ours(real) or is_installed(real) or not os.path.isdir(real)
                with nullcontext() if ours else self._events.during(Aside()):
                    self._listed[real] = set() if ours else self._thin(real)
            return self._listed[real]

    def _thin(self, folder: str) -> set[str]:
        names = [name for name in os.listdir(folder) if format_of(name) or name.lower().endswith(_MEDIA)]
        suffixes = Counter(os.path.splitext(name)[1] for name in names)
        if not names or suffixes.most_common(1)[0][1] <= _FEW_FILES:
            return set()
        # An image and its annotation share a stem, and stay or go together.
        stems = sorted({os.path.splitext(name)[0] for name in names})
        weighed = [os.path.join(folder, name) for name in names[:: -(-len(names) // 256)]]
        size = sum(os.path.getsize(path) for path in weighed if os.path.isfile(path)) * len(names) // len(weighed)
        share, cuttable = self._policy.share_of(size), all(map(format_of, names))
        if self._policy.leaves_to_datasets and any(name.lower().endswith(_MEDIA) for name in names):
            share = _MEDIA_KEPT / len(stems) if len(stems) > _MANY_MEDIA else 1.0  # Decoding takes time by the file.
        if share >= 1:
            return set()
        within = max(share, min(_SHARD_BYTES * len(stems) / size, 1.0)) if cuttable else 1.0
        count = min(max(round(len(stems) * share / within), 2), len(stems))
        kept = {stems[number * len(stems) // count] for number in range(count)}
        source = DataSource(os.path.basename(folder) + os.sep, size, within * count / len(stems), 0)
        source.rows = count if within >= 1 else 0
        self._on_sample(source)
        left_out = {name for name in names if os.path.splitext(name)[0] not in kept}
        for name in set(names) - left_out:
            self._shards[os.path.realpath(os.path.join(folder, name))] = within, source
        return left_out

    def _is_for_the_job(self) -> bool:
        """Judged by the libraries between the job's code and the read."""
        frame: FrameType | None = sys._getframe(1)
        while frame:
            module = frame.f_globals.get("__name__") or ""
            # In transformers 4, that package holds the data set classes.
            if self._code.user_file(frame.f_code.co_filename) or module.startswith("transformers.data."):
                return True
            library = module.partition(".")[0]
            is_loading = library in _READ_LAZILY or ".adapters.datasets." in module
            if library in _READ_MODEL_FILES or (is_loading and self._policy.leaves_to_datasets):
                return False
            frame = frame.f_back
        return not self._policy.leaves_to_datasets and threading.current_thread() is not threading.main_thread()


def _is_loaded_whole() -> bool:
    """A mapped array costs nothing, and keeps its true length."""
    frame: FrameType | None = sys._getframe(1)
    while frame and not (frame.f_globals.get("__name__") or "").startswith("numpy."):
        frame = frame.f_back
    return frame is not None and frame.f_code.co_name == "load" and not frame.f_locals.get("mmap_mode")


def install(mode: Mode, sampling: Sampling | None, evidence: Evidence, code: JobCode, events: Events) -> None:
    if mode.sample_bytes is None:
        return
    policy = Policy(_WHOLE_BYTES, mode.sample_bytes, _WHOLE_TABLE_BYTES, leaves_to_datasets=True)
    if sampling:
        whole_tables = _WHOLE_TABLE_SHARE_BYTES if sampling.cuts_tables else math.inf
        policy = Policy(WHOLE_SHARE_BYTES, mode.sample_bytes, whole_tables, sampling.share)
    files, shadow = DataFiles(policy, evidence, code, events), code.files.shadow
    shadow.substitute, shadow.left_out = files.sample_of, files.left_out_of
