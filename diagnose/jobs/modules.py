"""Finds the user's own modules as Python would, without importing any."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from diagnose.jobs.source import Source
from diagnose.records.errors import UsageError


def absolute_module(node: ast.ImportFrom, importer: str, is_package: bool) -> str:
    """The module that `from ... import` names, as seen from the module `importer`."""
    if not node.level:
        return node.module or ""
    parts = importer.split(".")
    return ".".join([*parts[: len(parts) - node.level + is_package], *filter(None, [node.module])])


def with_parents(name: str) -> Iterator[str]:
    parts = name.split(".")
    return (".".join(parts[:count]) for count in range(1, len(parts) + 1))


def imported_modules(source: Source, name: str = "") -> Iterator[str]:
    """Every dotted name that the source's imports may load as a module."""
    for node in ast.walk(source.tree):
        if isinstance(node, ast.Import):
            targets = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = absolute_module(node, name, source.path.name == "__init__.py")
            targets = [f"{base}.{alias.name}".lstrip(".") for alias in node.names]
        else:
            continue
        for target in targets:
            yield from with_parents(target)


def file_of(name: str, roots: Iterable[Path]) -> Path | None:
    if not all(part.replace("-", "_").isidentifier() for part in name.split(".")):
        return None
    stems = (root.joinpath(*name.split(".")) for root in roots)
    paths = (path for stem in stems for path in (stem / "__init__.py", stem.with_name(f"{stem.name}.py")))
    with suppress(OSError):
        return next(filter(Path.is_file, paths), None)
    return None


def own_modules(entry: Source, names: Iterable[str], roots: Sequence[Path]) -> dict[str, Source]:
    """Those of these names that lie under the roots, and all that they import."""
    modules: dict[str, Source] = {}
    pending, seen = list(names), set()
    while pending:
        if (name := pending.pop()) in seen:
            continue
        seen.add(name)
        if (path := file_of(name, roots)) is None or path == entry.path:
            continue
        # A broken module may never be imported. If it is, the rehearsal says so.
        with suppress(UsageError, OSError):
            source = Source(path, path.read_bytes())
            pending += imported_modules(source, name)
            modules[name] = source
    return modules


def implied_module(entry: Source) -> tuple[Path, str] | None:
    """The root and the name of a file that can only run as a module: it imports from its own package."""
    levels = max((node.level for node in ast.walk(entry.tree) if isinstance(node, ast.ImportFrom)), default=0)
    folders = entry.path.parents
    depth = min(levels, len(folders) - 1)
    while depth < len(folders) - 1 and (folders[depth] / "__init__.py").is_file():
        depth += 1
    parts = entry.path.relative_to(folders[depth]).with_suffix("").parts
    names_itself = depth and parts[0] in imported_modules(entry) and not file_of(parts[0], [folders[0]])
    return (folders[depth], ".".join(parts)) if (levels or names_itself) and entry.path.suffix == ".py" else None
