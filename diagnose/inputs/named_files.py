"""Finds the config files that a script names, so that findings point into them and fixes edit them."""

import ast
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from diagnose.jobs.argument_files import training_section
from diagnose.jobs.config_file import SUFFIXES, ConfigFile, read_config
from diagnose.jobs.job import Job
from diagnose.jobs.modules import with_parents
from diagnose.jobs.option_files import Layer, hydra_layers, targets_in
from diagnose.jobs.program import Program
from diagnose.jobs.sharding_files import is_accelerate_config, is_deepspeed_config
from diagnose.memory.ipu.fields import CONFIG_NAME, is_ipu_config
from diagnose.records.errors import UsageError

_MAX_NAME = 1024
_MOST_ITEMS, _MOST_WORDS = 16, 3


def overlay_kind(config: ConfigFile) -> str | None:
    """For a file that only says where a job runs."""
    if is_accelerate_config(config.values):
        return "accelerate"
    if is_deepspeed_config(config.values):
        return "DeepSpeed"
    is_named_so = "ipu" in config.path.stem.lower() and not config.values.keys() & {"model", "model_name_or_path"}
    return "IPU" if config.path.suffix.lower() == ".json" and (is_ipu_config(config.values) or is_named_so) else None


def _named_files(job: Job, suffixes: Sequence[str] = (".json",)) -> Iterator[Path]:
    """The files that the job's strings and arguments may name."""
    nodes = (node for source in job.sources.values() for node in ast.walk(source.tree))
    strings = {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    for text in dict.fromkeys([*(word.rpartition("=")[2] for word in job.arguments), "", *sorted(strings)]):
        if len(text) < _MAX_NAME and text.isprintable():
            for folder in dict.fromkeys((job.cwd, job.entry.path.parent)):
                path = folder / os.path.expanduser(text)
                yield path if path.suffix.lower() in suffixes else path / CONFIG_NAME


def with_configs(job: Job, is_wanted: Callable[[Mapping[str, Any]], bool], stand_ins: Sequence[str]) -> Job:
    """Adds the user's own files of one kind, so that a fix may edit them. A stand-in is not theirs."""
    configs = dict(job.configs)
    for path in _named_files(job):
        with suppress(UsageError, OSError):  # If the job really reads a broken one, the rehearsal says so.
            config = read_config(path, path.name)
            if is_wanted(config.values) and not any(map(config.path.is_relative_to, stand_ins)):
                configs[str(config.path)] = config
    return replace(job, configs=configs)


def _with_argument_file(job: Job) -> Job:
    """The first that its arguments or its source name. A Trainer's own output holds none of the user's settings."""
    for path in _named_files(job, SUFFIXES):
        with suppress(UsageError, OSError):
            config = read_config(path, path.name)
            if training_section(config.values) is not None and "log_history" not in config.values:
                file = str(config.path)
                return replace(job, configs={**job.configs, file: config}, argument_file=file)
    return job


def _may_be_data(values: Any) -> bool:
    """Reports may quote the words of a config, so a file with sentences or many rows must not pass for one."""
    if isinstance(values, dict | list):
        is_long = isinstance(values, list) and len(values) > _MOST_ITEMS
        return is_long or any(map(_may_be_data, values.values() if isinstance(values, dict) else values))
    return len(str(values).split()) > _MOST_WORDS


def _named_layers(job: Job) -> Iterator[Layer]:
    """A JSON file may well be data, so it counts only if it holds training arguments or is named like a config."""
    if job.argument_file:
        yield Layer(job.configs[job.argument_file])
    for path in dict.fromkeys(_named_files(job, SUFFIXES)):
        is_json = path.suffix.lower() == ".json"
        if path.name not in (CONFIG_NAME, "pyproject.toml") and (not is_json or "conf" in path.stem.lower()):
            with suppress(UsageError, OSError):
                config = read_config(path, path.name)
                if not (overlay_kind(config) or "architectures" in config.values or _may_be_data(config.values)):
                    yield Layer(config)


def with_option_files(job: Job) -> Job:
    """Adds the files that a script reads its options from."""
    uses_hydra = any("hydra" in each.text for each in job.sources.values())
    if not (layers := hydra_layers(Program(job)) if uses_hydra else []):
        job = _with_argument_file(job)
        layers = list(_named_layers(job))
    places = tuple(dict.fromkeys((str(each.config.path), each.place) for each in layers))
    job = replace(
        job, configs={**{str(each.config.path): each.config for each in layers}, **job.configs}, layers=places
    )
    targets = (target for each in layers for target in targets_in(each.config.values))
    return job.with_modules(name for target in targets for name in with_parents(target))
