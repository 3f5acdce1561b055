"""A job: a script or notebook, the user's own modules that it imports, and its arguments."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from diagnose.jobs.command import CommandLine
from diagnose.jobs.config_file import SUFFIXES, ConfigFile, KeyPath
from diagnose.jobs.files import read_file
from diagnose.jobs.launching.start import Start
from diagnose.jobs.modules import implied_module, imported_modules, own_modules, with_parents
from diagnose.jobs.notebook import Notebook
from diagnose.jobs.overrides import Overrides
from diagnose.jobs.recipe import Recipe
from diagnose.jobs.source import Edit, Generated, Source
from diagnose.records.errors import UsageError
from diagnose.records.evidence import Site

S = TypeVar("S", bound=Source)

_KERAS = re.compile(r"tensorflow|tf_keras|keras|transformers\.TF\w+")
_TORCH = re.compile(r"torch|trl|peft|accelerate|transformers\.(Seq2Seq)?Trainer|sentence_transformers")
_MAX_BYTES = 256 * 2**20


@dataclass(frozen=True)
class Job:
    name: str  # As the user typed it.
    entry: Source
    modules: Mapping[str, Source] = field(default_factory=dict)  # By import name.
    arguments: Sequence[str] = ()
    cwd: Path = field(default_factory=Path.cwd)
    configs: Mapping[str, ConfigFile] = field(default_factory=dict)  # The user's own, by path.
    launcher: Sequence[str] = ()  # Among the configs: the one for its launcher, then any that that one names.
    overrides: Overrides = field(default_factory=Overrides)
    command: CommandLine | None = None
    recipe: Recipe | None = None  # What a generated Trainer script was made from.
    argument_file: str | None = None  # Among the configs: the one that a script reads its training arguments from.
    trusts_remote_code: bool = False  # Only the user's own option sets it.
    module: str | None = None  # The entry's name, if it runs as with `python -m`.
    search_path: Sequence[Path] = ()  # What goes before Python's own. By default, the entry's folder.
    layers: Sequence[tuple[str, KeyPath]] = ()  # Among the configs: those of its options, each with its place in them.
    checked_from: Path | None = None  # Set if it was read from its command, which may change the folder.
    python: str | None = None  # Its interpreter, if that is not ours.

    @property
    def start(self) -> Start:
        return self.command.start if self.command else Start(self.cwd)

    def with_modules(self, names: Iterable[str]) -> "Job":
        """Also where a project that is installed in editable mode has them."""
        roots = [*(self.search_path or [self.entry.path.parent]), self.cwd / "src"]
        return replace(self, modules={**own_modules(self.entry, names, roots), **self.modules})

    @property
    def is_generated(self) -> bool:
        return isinstance(self.entry, Generated)

    @property
    def only_places(self) -> bool:
        """It is a model to be placed on IPUs, and has no training to rehearse."""
        return self.is_generated and self.recipe is None

    @cached_property
    def imports(self) -> frozenset[str]:
        return frozenset(name for each in self.sources.values() for name in imported_modules(each))

    @property
    def is_for_ipus(self) -> bool:
        return "optimum.graphcore" in self.imports

    @property
    def is_for_keras(self) -> bool:
        return any(map(_KERAS.fullmatch, self.imports)) and not any(map(_TORCH.fullmatch, self.imports))

    @property
    def sources(self) -> dict[str, Source]:
        everything = (self.entry, *self.modules.values(), *self.configs.values(), self.command)
        return {str(source.path): source for source in everything if source}

    def edited(self, edits: Sequence[Edit]) -> "Job":
        def edit(source: S) -> S:
            own = [edit for edit in edits if edit.file == str(source.path)]
            return source.edited(own) if own else source

        modules = {name: edit(module) for name, module in self.modules.items()}
        configs = {file: edit(config) for file, config in self.configs.items()}
        command = self.command and edit(self.command)
        job = replace(self, entry=edit(self.entry), modules=modules, configs=configs, command=command)
        if self.recipe:
            return self.recipe.job(job) if edits else self
        return replace(job, arguments=tuple(command.arguments)) if command else job

    def own_site(self, site: Site) -> Site:
        """A line of a generated script stands for a key of its config."""
        return self.recipe.site(site) if self.recipe else site

    def display_name(self, file: str) -> str:
        if file == str(self.entry.path) and (self.checked_from is None or self.is_generated):
            return self.name
        home = self.checked_from or self.cwd
        return os.path.relpath(file, home) if Path(file).is_relative_to(home) else file

    def position(self, site: Site) -> tuple[int | None, int]:
        """The cell and line as the user's editor shows them."""
        site = self.own_site(site)
        source = self.sources.get(site.file)
        return source.position(site.line) if source else (None, site.line)

    def describe(self, site: Site) -> str:
        cell, line = self.position(site)
        site = self.own_site(site)
        name = self.display_name(site.file)
        if isinstance(self.command, Generated) and site.file == str(self.command.path):
            return f"the {name}"
        return f"{name}, cell {cell}, line {line}" if cell else f"{name}:{line}"

    def diff(self, edited: "Job") -> str:
        own = {file: each for file, each in self.sources.items() if each is not self.entry or not self.is_generated}
        return "".join(source.diff(edited.sources[file], self.display_name(file)) for file, source in own.items())


def load_job(name: str, arguments: Sequence[str] = (), cwd: Path | None = None) -> Job:
    cwd = (cwd or Path.cwd()).resolve()
    entry = read_source(Path(os.path.realpath(cwd / name)), name)
    root, module = implied_module(entry) or (None, None)
    job = script_job(name, entry, arguments, cwd, module, [*filter(None, [root]), entry.path.parent])
    return replace(job, command=CommandLine.of(cwd, [name], arguments))


def script_job(
    name: str, entry: Source, arguments: Sequence[str], cwd: Path, module: str | None, search_path: Sequence[Path]
) -> Job:
    if not entry.tree.body:
        raise UsageError(f"{name} holds no code. Give the script or notebook that trains.")
    job = Job(name, entry, {}, tuple(arguments), cwd, module=module, search_path=tuple(search_path))
    return job.with_modules([*imported_modules(entry, module or ""), *(with_parents(module) if module else ())])


def read_source(path: Path, name: str) -> Source:
    if path.suffix.lower() in SUFFIXES:
        raise UsageError(f"{name} is a config file, which only `diagnose check` takes. Give a script or notebook.")
    if_absent = "Give the path of a .py or .ipynb file."
    if not path.suffix and not os.path.exists(path):
        if_absent += " A script's own arguments go after `--`."
    raw = read_file(path, name, _MAX_BYTES, "Give a script, or clear the notebook's outputs.", if_absent)
    if not raw.strip():
        raise UsageError(f"{name} is empty. Give the script or notebook that trains.")
    return (Notebook if path.suffix.lower() == ".ipynb" else Source)(path, raw)
