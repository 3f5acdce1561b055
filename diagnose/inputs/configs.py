"""Jobs that are made from a config, and the config files that a script's job takes along."""

import ast
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from diagnose.inputs.dialects.dialect import Dialect
from diagnose.inputs.dialects.recipe import ConfigRecipe, recipe_of
from diagnose.jobs.argument_files import training_section
from diagnose.jobs.command import CommandLine
from diagnose.jobs.config_file import SUFFIXES, ConfigFile, read_config
from diagnose.jobs.job import Job, load_job
from diagnose.jobs.magics import SIZE_CONFIG
from diagnose.jobs.modules import with_parents
from diagnose.jobs.option_files import Layer, hydra_layers, targets_in
from diagnose.jobs.overrides import Overrides
from diagnose.jobs.program import Program
from diagnose.jobs.sharding_files import is_accelerate_config, is_deepspeed_config
from diagnose.jobs.source import Generated
from diagnose.memory.ipu.fields import CONFIG_NAME, is_ipu_config
from diagnose.records.errors import UsageError

_MAX_NAME = 1024
_MOST_ITEMS, _MOST_WORDS = 16, 3
_YAML = (".yaml", ".yml")


def generated_job(name: str, code: str, cwd: Path, configs: Sequence[ConfigFile] = ()) -> Job:
    """Its script exists only in memory. Findings and fixes go to its configs."""
    entry = Generated(cwd / "generated job.py", code.encode())
    return Job(name, entry, cwd=cwd, configs={str(each.path): each for each in configs})


def _ipu_job(name: str, config: ConfigFile | None, overrides: Overrides, cwd: Path) -> Job:
    if overrides.model is None:
        raise UsageError(
            f"{name} places a model on IPUs, and needs a job: give its config beside it. "
            f"Or name the model: diagnose check {name} --model NAME --task TASK --batch-size 1 --seq-len 128"
        )
    loading = f"IPUConfig.from_json_file({str(config.path)!r})" if config else None
    code = f"from optimum.graphcore import IPUConfig\n{SIZE_CONFIG}({loading})\n"
    return generated_job(name, code, cwd, [config] if config else [])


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
    """Adds the files that a script reads its options from, so that findings point into them and fixes edit them."""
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


def is_config(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def overlay_kind(config: ConfigFile) -> str | None:
    """For a file that only says where a job runs."""
    if is_accelerate_config(config.values):
        return "accelerate"
    if is_deepspeed_config(config.values):
        return "DeepSpeed"
    is_named_so = "ipu" in config.path.stem.lower() and not config.values.keys() & {"model", "model_name_or_path"}
    return "IPU" if config.path.suffix.lower() == ".json" and (is_ipu_config(config.values) or is_named_so) else None


def recipe_job(
    name: str, config: ConfigFile | None, command: CommandLine, cwd: Path, dialect: type[Dialect] | None = None
) -> Job:
    from diagnose.inputs.dialects.own import Own  # A script's check has no use for them.
    from diagnose.inputs.dialects.recognition import dialect_of

    if dialect is None:
        dialect = dialect_of(config.values, config.path.suffix.lower() in _YAML) if config else Own
    if dialect is None:
        raise UsageError(
            f"{name} is no config that diagnose knows: it names no model and holds no training arguments. Check the "
            f"script that reads it, as in `diagnose check SCRIPT -- {name}`, or write a config with `diagnose init`."
        )
    job = replace(generated_job(name, "", cwd, [config] if config else []), command=command)
    recipe = ConfigRecipe(job, dialect, str(config.path) if config else None)
    return replace(job, entry=recipe.entry, recipe=recipe)


def on_ipus(job: Job, ipu_config: str | None) -> Job:
    """The model and the batch of a config, to be placed."""
    recipe = recipe_of(job)
    assert recipe
    plan = recipe.plan
    rows = plan.arguments.get("per_device_train_batch_size")
    overrides = Overrides(plan.model, plan.task, rows, plan.max_length, plan.max_target_length, job.overrides.mode)
    config = read_config(job.cwd / ipu_config, ipu_config) if ipu_config else None
    return replace(_ipu_job(job.name, config, overrides, job.cwd), overrides=overrides)


def load_input(
    name: str | None,
    arguments: Sequence[str] = (),
    cwd: Path | None = None,
    overrides: Overrides = Overrides(),  # noqa: B008
    stand_ins: Sequence[str] = (),
    *,
    for_ipus: bool = False,
    words: Sequence[str] = (),
) -> Job:
    """A script, a notebook, a config, or no file at all. `words` are repeated in a corrected command line."""
    cwd = (cwd or Path.cwd()).resolve()
    config = read_config(cwd / name, name) if name and is_config(name) else None
    overlay = overlay_kind(config) if config else None
    command = CommandLine.of(cwd, [*filter(None, [name]), *overrides.words, *words], arguments)
    if overlay == "IPU" or (name is None and for_ipus):
        job = _ipu_job(name or str(overrides.model), config, overrides, cwd)
    elif overlay:
        raise UsageError(
            f"{name} is a config for {overlay}. It says how a job is launched, and "
            f"needs a job: give a script or a config beside it, as in `diagnose check train.py {name}`."
        )
    elif name is None or config:
        job = recipe_job(name or str(overrides.model), config, command, cwd)
    else:
        job = with_option_files(replace(load_job(name, arguments, cwd), command=command))
        if job.is_for_ipus:
            job = with_configs(job, is_ipu_config, stand_ins)
    return replace(job, overrides=overrides)
