"""What a checkpoint holds, without loading its weights."""

import inspect
import json
import math
import os
import pickle
import struct
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import huggingface_hub
import torch
import transformers
from transformers import PretrainedConfig
from transformers.utils import cached_file

from diagnose.rehearsal.core.tensors import dtype_name
from diagnose.rehearsal.events import StoredWeights

IS_VERSION_5 = int(transformers.__version__.partition(".")[0]) >= 5
_NOT_MAPPED = ("disable_mmap", "from_flax", "from_tf", "gguf_file")
_DTYPES = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16, "F64": torch.float64}
_LOOKUP = ("cache_dir", "revision", "subfolder")


class Saved(NamedTuple):
    shape: tuple[int, ...]
    dtype: Any  # None unless it is a plain float.


def saved_tensors(name: str, hub: dict[str, Any], variant: str | None = None) -> dict[str, Saved]:
    """From files on this machine, or else from the Hub's headers. Empty if neither tells."""
    suffix = f".{variant}" if variant else ""
    try:
        for stem, ending, read in (("model", "safetensors", _read_header), ("pytorch_model", "bin", _read_pickle)):
            if files := _local_files(name, hub, f"{stem}{suffix}.{ending}", f"{stem}.{ending}.index{suffix}.json"):
                return {key: saved for file in files for key, saved in read(file).items()}
    except (ValueError, RuntimeError, struct.error, OSError, pickle.UnpicklingError):
        return {}  # Such as the pointer that git leaves in the place of a large file.
    if os.path.isdir(name) or variant or hub.get("local_files_only") or hub.get("subfolder"):
        return {}
    return _read_from_hub(name, hub)


def _local_files(name: str, hub: dict[str, Any], whole: str, index: str) -> list[str]:
    def find(file: str) -> str | None:
        options = {key: value for key, value in hub.items() if key in _LOOKUP and value}
        quiet = {f"_raise_exceptions_for_{kind}": False for kind in ("missing_entries", "connection_errors")}
        path: str | None = cached_file(name, file, local_files_only=True, **options, **quiet)
        return path

    if path := find(whole):
        return [path]
    if not (path := find(index)):
        return []
    with open(path, "rb") as stream:
        shards = [find(each) for each in sorted(set(json.load(stream)["weight_map"].values()))]
    return list(filter(None, shards)) if all(shards) else []


def _read_header(file: str) -> dict[str, Saved]:
    with open(file, "rb") as stream:
        length = struct.unpack("<Q", stream.read(8))[0]
        header = json.loads(stream.read(min(length, os.path.getsize(file))))
    header.pop("__metadata__", None)
    return {key: Saved(tuple(entry["shape"]), _DTYPES.get(entry["dtype"])) for key, entry in header.items()}


def _read_pickle(file: str) -> dict[str, Saved]:
    """On the meta device torch reads the tensors' descriptions and not their values."""
    with torch._C._DisableTorchDispatch():
        tensors = inspect.unwrap(torch.load)(file, "meta", weights_only=True)
    return {
        key: Saved(tuple(each.shape), each.dtype if each.is_floating_point() else None)
        for key, each in tensors.items()
        if isinstance(each, torch.Tensor)
    }


def _read_from_hub(name: str, hub: dict[str, Any]) -> dict[str, Saved]:
    try:
        metadata = huggingface_hub.get_safetensors_metadata(name, revision=hub.get("revision"), token=hub.get("token"))
    except Exception:  # Whatever keeps the Hub from answering, the checkpoint's config still tells the shapes.
        return {}
    return {
        key: Saved(tuple(tensor.shape), _DTYPES.get(tensor.dtype))
        for file in metadata.files_metadata.values()
        for key, tensor in file.tensors.items()
    }


def _stored_dtype(saved: Counter[Saved], name: str, hub: dict[str, Any]) -> str | None:
    """That of the checkpoint's largest tensor. Without the files at hand, its config may tell."""
    if largest := max((each for each in saved if each.dtype), key=lambda each: math.prod(each.shape), default=None):
        return dtype_name(largest.dtype)
    try:
        config = PretrainedConfig.get_config_dict(name, **hub)[0]
    except OSError:  # The job gave a config of its own.
        return None
    parts = (config, config.get("text_config") or {})
    return next((str(part[key]) for part in parts for key in ("dtype", "torch_dtype") if part.get(key)), None)


def _as_stored(model: Any, saved: Counter[Saved], stored: str | None) -> Iterator[Any]:
    """The weights that need no converting. A checkpoint lacks a new head, and holds experts one by one."""
    left = saved.copy()
    for name, parameter in model.named_parameters():
        if saved:
            left[like := Saved(tuple(parameter.shape), parameter.dtype)] -= 1
            yield from [parameter] * (left[like] >= 0)
        elif dtype_name(parameter.dtype) == stored and not (
            IS_VERSION_5 and "experts" in name and parameter.dim() == 3
        ):
            yield parameter


def stored_weights(model: Any, name: str, hub: dict[str, Any], loading: dict[str, Any]) -> StoredWeights:
    """transformers maps a checkpoint into memory, and copies only the tensors that it has to convert or merge."""
    saved = Counter(saved_tensors(name, hub, loading.get("variant")).values())
    dtype = _stored_dtype(saved, name, hub)
    unconverted = [] if any(map(loading.get, _NOT_MAPPED)) else list(_as_stored(model, saved, dtype))
    return StoredWeights(dtype, unconverted, converted_at_once=4 if IS_VERSION_5 else 1)
