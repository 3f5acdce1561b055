"""Redirects Arrow's file systems, which write whole trees of files from native code.

What would change a local file goes to a file system that does the same through Python, where the guard follows it.
"""

import functools
import importlib
import inspect
import os
from typing import Any

from diagnose.rehearsal.core import Hooks, Shadow

_WRITERS = (
    *("create_dir", "delete_dir", "delete_dir_contents", "delete_file", "move", "copy_file"),
    *("open_output_stream", "open_append_stream"),
)
_READERS = ("get_file_info", "open_input_file", "open_input_stream")
_PATH_KEYWORDS = ("path", "src", "dest", "paths_or_selector")


def install(hooks: Hooks, shadow: Shadow) -> None:
    hooks.when_imported("pyarrow.fs", lambda fs: _FileSystems(hooks, shadow, fs))


class _FileSystems:
    def __init__(self, hooks: Hooks, shadow: Shadow, fs: Any) -> None:
        self._hooks, self._shadow, self._fs = hooks, shadow, fs
        self._resolve = fs._resolve_filesystem_and_path
        for name in (*_WRITERS, *_READERS):
            hooks.wrap(fs.FileSystem, name)(functools.partial(self._call_method, name))
        hooks.wrap(fs, "_resolve_filesystem_and_path")(self._resolve_for_reading)
        self._redirect(fs, "copy_files", source="source_filesystem", destination="destination_filesystem")
        hooks.when_imported("pyarrow.dataset", self._guard_datasets)

    def _guard_datasets(self, module: Any) -> None:
        self._redirect(module, "write_dataset", base_dir="filesystem")

        @self._hooks.wrap(module, "dataset")
        def dataset(original: Any, source: Any, *args: Any, **kwargs: Any) -> Any:
            if isinstance(source, list) and all(isinstance(each, str | os.PathLike) for each in source):
                source = [self._shadow.for_reading(os.fspath(each)) for each in source]
            return original(source, *args, **kwargs)

    @functools.cached_property
    def _through_python(self) -> Any:
        fsspec = importlib.import_module("fsspec")  # torch and huggingface_hub both depend on it.
        return self._fs.PyFileSystem(self._fs.FSSpecHandler(fsspec.filesystem("file")))

    def _local_prefix(self, filesystem: Any) -> str | None:
        """What it puts before a path, or None if it is not the local one."""
        if isinstance(filesystem, self._fs.SubTreeFileSystem):
            prefix = self._local_prefix(filesystem.base_fs)
            return None if prefix is None else prefix + filesystem.base_path
        return "" if isinstance(filesystem, self._fs.LocalFileSystem) else None

    def _in_python(self, filesystem: Any) -> Any:
        if (prefix := self._local_prefix(filesystem)) is None:
            return filesystem
        if not prefix:
            return self._through_python
        return self._fs.SubTreeFileSystem(os.path.abspath(prefix), self._through_python)

    def _call_method(self, name: str, original: Any, filesystem: Any, *args: Any, **kwargs: Any) -> Any:
        prefix = self._local_prefix(filesystem)
        if prefix is None:
            return original(filesystem, *args, **kwargs)
        if name in _READERS:  # Arrow's own reading is faster, so it stays wherever the job has changed nothing.
            given = args[0] if args else next(filter(None, map(kwargs.get, _PATH_KEYWORDS)), "")
            paths = [
                getattr(each, "base_dir", each) for each in (given if isinstance(given, list | tuple) else [given])
            ]
            paths = [prefix + os.fspath(each) for each in paths if isinstance(each, str | os.PathLike)]
            if all(self._shadow.for_reading(path) == path for path in paths):
                return original(filesystem, *args, **kwargs)
        return original(self._in_python(filesystem), *args, **kwargs)

    def _resolve_for_reading(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        filesystem, path = original(*args, **kwargs)
        prefix = self._local_prefix(filesystem)
        if prefix is not None and (changed := self._shadow.for_reading(prefix + path)) != prefix + path:
            return self._fs.LocalFileSystem() if prefix else filesystem, changed
        return filesystem, path

    def _redirect(self, module: Any, function: str, **filesystem_by_path: str) -> None:
        @self._hooks.wrap(module, function)
        def around(original: Any, *args: Any, **kwargs: Any) -> Any:
            call = inspect.signature(original).bind(*args, **kwargs)
            given = call.arguments
            for path, filesystem in filesystem_by_path.items():
                resolved, given[path] = self._resolve(given[path], given.get(filesystem))
                if self._local_prefix(resolved) == "":
                    given[path] = os.path.abspath(given[path])  # Arrow expects its listings to repeat the path.
                given[filesystem] = self._in_python(resolved)
            return original(*call.args, **call.kwargs)
