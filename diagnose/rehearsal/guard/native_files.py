"""Redirects the libraries that open files from native code, where no audit hook sees them."""

import functools
import os
from dataclasses import dataclass
from typing import Any

from diagnose.rehearsal.core import Hooks, Shadow
from diagnose.rehearsal.guard.files import prepare_write, redirected


@dataclass(frozen=True)
class _Opener:
    module: str
    attribute: str
    position: int
    keyword: str
    mode: str  # "r", "w" or "a"; with "?" in front, the default of a `mode` argument that follows the path.


_OPENERS = (
    _Opener("safetensors", "serialize_file", 1, "filename", "w"),
    _Opener("safetensors", "safe_open", 0, "filename", "r"),
    _Opener("torch", "_C.PyTorchFileWriter", 0, "file_name", "w"),
    _Opener("torch.jit", "save", 1, "f", "w"),
    _Opener("torch.jit", "ScriptModule.save", 1, "f", "w"),
    _Opener("torch.jit", "load", 0, "f", "r"),
    _Opener("tokenizers", "Tokenizer.save", 1, "path", "w"),
    _Opener("tokenizers", "Tokenizer.from_file", 0, "path", "r"),
    _Opener("pyarrow", "memory_map", 0, "path", "?r"),
    _Opener("pyarrow", "OSFile", 0, "path", "?r"),
    _Opener("pyarrow", "create_memory_map", 0, "path", "w"),
    _Opener("pyarrow.ipc", "RecordBatchFileWriter.__init__", 1, "sink", "w"),
    _Opener("pyarrow.ipc", "RecordBatchStreamWriter.__init__", 1, "sink", "w"),
    _Opener("pyarrow.ipc", "RecordBatchFileReader.__init__", 1, "source", "r"),
    _Opener("pyarrow.ipc", "RecordBatchStreamReader.__init__", 1, "source", "r"),
    _Opener("pyarrow", "input_stream", 0, "source", "r"),
    _Opener("pyarrow", "output_stream", 0, "source", "w"),
    _Opener("pyarrow.csv", "read_csv", 0, "input_file", "r"),
    _Opener("pyarrow.csv", "open_csv", 0, "input_file", "r"),
    _Opener("pyarrow.json", "read_json", 0, "input_file", "r"),
    _Opener("pyarrow.csv", "write_csv", 1, "output_file", "w"),
    _Opener("pyarrow.csv", "CSVWriter", 0, "sink", "w"),
    _Opener("pyarrow.feather", "write_feather", 1, "dest", "w"),
    _Opener("pyarrow.feather", "read_table", 0, "source", "r"),
    _Opener("pyarrow.feather", "read_feather", 0, "source", "r"),
    _Opener("pyarrow.orc", "ORCWriter.__init__", 1, "where", "w"),
    _Opener("pyarrow.orc", "ORCFile.__init__", 1, "source", "r"),
    _Opener("pyarrow.parquet", "ParquetWriter.__init__", 1, "where", "w"),
    _Opener("pyarrow.parquet", "ParquetFile.__init__", 1, "source", "r"),
    _Opener("pyarrow.parquet", "read_table", 0, "source", "r"),
    *(
        _Opener("polars", f"{verb}_{kind}", 0, "source", "r")
        for verb in ("read", "scan")
        for kind in ("csv", "ipc", "ndjson", "parquet")
    ),
    *(_Opener("polars", f"DataFrame.write_{kind}", 1, "file", "w") for kind in ("csv", "ipc", "ndjson", "parquet")),
    _Opener("dbm.gnu", "open", 0, "filename", "a"),
    _Opener("sentencepiece", "SentencePieceProcessor.LoadFromFile", 1, "arg", "r"),
    _Opener("h5py", "File.__init__", 1, "name", "?r"),
    _Opener("cv2", "imwrite", 0, "filename", "w"),
)


def install(hooks: Hooks, shadow: Shadow) -> None:
    for opener in _OPENERS:
        hooks.when_imported(opener.module, functools.partial(_redirect, hooks, shadow, opener))


def _redirect(hooks: Hooks, shadow: Shadow, opener: _Opener, module: Any) -> None:
    *owners, name = opener.attribute.split(".")

    # Versions have only some of these. The kernel stops a writer that goes by another name.
    @hooks.wrap(functools.reduce(lambda owner, part: getattr(owner, part, None), owners, module), name, optional=True)
    def around(original: Any, *args: Any, **kwargs: Any) -> Any:
        positional = list(args)
        mode = opener.mode
        if mode.startswith("?"):
            mode = kwargs.get("mode", next(iter(args[opener.position + 1 :]), mode[1:]))
        if len(positional) > opener.position:
            positional[opener.position] = _prepared(shadow, positional[opener.position], mode)
        elif opener.keyword in kwargs:
            kwargs[opener.keyword] = _prepared(shadow, kwargs[opener.keyword], mode)
        return original(*positional, **kwargs)


def _prepared(shadow: Shadow, path: Any, mode: str) -> Any:
    if not isinstance(path, str | os.PathLike) or path == "":
        return path
    write = mode not in ("r", "rb")
    path = redirected(shadow, path, write, opening=True)
    if write:
        prepare_write(shadow, os.fsdecode(path), keep=not mode.startswith("w"))
    return path
