"""Makes a job of a script, a notebook, a config or `--model` alone."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from diagnose.inputs.dialects.dialect import Dialect
from diagnose.inputs.dialects.recipe import SCRIPT_NAME, ConfigRecipe, recipe_of
from diagnose.inputs.named_files import overlay_kind, with_configs, with_option_files
from diagnose.jobs.command import CommandLine
from diagnose.jobs.config_file import SUFFIXES, ConfigFile, read_config
from diagnose.jobs.job import Job, load_job
from diagnose.jobs.magics import SIZE_CONFIG
from diagnose.jobs.overrides import Overrides
from diagnose.jobs.source import Generated
from diagnose.memory.ipu.fields import is_ipu_config
from diagnose.records.errors import UsageError

_YAML = (".yaml", ".yml")


def generated_job(name: str, code: str, cwd: Path, configs: Sequence[ConfigFile] = ()) -> Job:
    """Its script exists only in memory. Findings and fixes go to its configs."""
    entry = Generated(cwd / SCRIPT_NAME, code.encode())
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


def is_config(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def recipe_job(
    name: str, config: ConfigFile | None, command: CommandLine, cwd: Path, dialect: type[Dialect] | None = None
) -> Job:
    from diagnose.inputs.dialects.own import Own  # Imported late, since a script's check needs no dialect.
    from diagnose.inputs.dialects.recognition import dialect_of

    if dialect is None:
        dialect = dialect_of(config.values, config.path.suffix.lower() in _YAML) if config else Own
    if dialect is None:
        raise UsageError(
            f"{name} is not a config that diagnose knows: it names no model and holds no training arguments. Check the "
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
