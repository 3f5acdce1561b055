"""How a job is spread over its processes, by its command and by the files of accelerate and DeepSpeed."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from diagnose.jobs import sharding_files
from diagnose.jobs.config_file import read_config
from diagnose.jobs.job import Job
from diagnose.jobs.launching import slurm
from diagnose.jobs.launching.start import Start
from diagnose.jobs.modules import imported_modules
from diagnose.records.errors import UsageError
from diagnose.records.sharding import Launch

_KINDS = {"multi_gpu": "MULTI_GPU", "use_fsdp": "FSDP", "use_deepspeed": "DEEPSPEED", "cpu": "NO"}
_OF_DEEPSPEED = re.compile(r"zero|offload_|deepspeed_")


def _default_accelerate_config(start: Start) -> Mapping[str, Any]:
    """It serves all of the user's jobs, so no fix edits it."""
    variables = {**os.environ, **start.environment}
    home = variables.get("HF_HOME") or os.path.join(variables.get("XDG_CACHE_HOME", "~/.cache"), "huggingface")
    path = Path(os.path.expanduser(home), "accelerate", "default_config.yaml")
    return read_config(path, str(path)).values if os.path.isfile(path) else {}


def _with_flags(values: Mapping[str, Any], flags: Mapping[str, str]) -> dict[str, Any]:
    """As `accelerate launch` puts its options over its file."""
    merged = {"distributed_type": "NO", **values}
    for name, value in flags.items():
        section = "fsdp_config" if name.startswith("fsdp_") else "deepspeed_config" if _OF_DEEPSPEED.match(name) else ""
        if name in _KINDS:
            merged["distributed_type"] = _KINDS[name]
        elif section:
            merged[section] = {**(old if isinstance(old := merged.get(section), dict) else {}), name: value}
        else:
            merged[name] = value
    return merged


def listed_gpus(listed: str) -> int | None:
    """How many a value of CUDA_VISIBLE_DEVICES names. None if it hides them all."""
    return sum(each.strip() not in ("", "-1") for each in listed.split(",")) or None


def _visible_gpus(start: Start) -> int | None:
    """How many GPUs each machine has."""
    in_slurm = slurm.allocation_of(start.slurm).gpus if start.slurm else None
    return listed_gpus(start.environment.get("CUDA_VISIBLE_DEVICES", "")) or in_slurm


def _starts_its_own_ranks(job: Job) -> bool:
    names = {name for each in job.sources.values() for name in imported_modules(each)}
    return {"torch.multiprocessing", "torch.distributed"} <= names


def _processes(start: Start) -> tuple[int | None, int]:
    """How many processes there are in all, and on how many machines."""
    if start.launcher is None and start.is_slurm_step:
        asked = slurm.allocation_of(start.slurm)
        return asked.tasks, asked.nodes
    each = _visible_gpus(start) if start.takes_all_gpus else None
    return start.processes or (each and each * start.machines), start.machines


def launch_of(job: Job) -> Launch | None:
    """Read anew each time, since a fix may have edited the files."""
    start, files = job.start, [job.configs[file].values for file in job.launcher]
    if not (files or start.launcher or start.is_slurm_step):
        gpus = _visible_gpus(start)
        return Launch(processes=gpus) if gpus and gpus > 1 and _starts_its_own_ranks(job) else None
    says_how_many = bool(files) and start.launcher is None
    if start.launcher == "accelerate":
        has_own = files and sharding_files.is_accelerate_config(files[0])
        written = files.pop(0) if has_own else _default_accelerate_config(start)
        files.insert(0, _with_flags(written, start.accelerate))
        says_how_many = (
            "num_processes" in files[0] or (bool(written) and not start.processes) or "cpu" in start.accelerate
        )
    try:
        launch = sharding_files.launch_of(*files) if files else Launch()
    except sharding_files.BadSetting as error:
        where = job.display_name(job.launcher[-1]) if job.launcher else "accelerate launch"
        raise UsageError(f"{where}: {error}. Correct that first.") from None
    if says_how_many and launch.processes:
        return launch
    processes, machines = _processes(start)
    return replace(launch, processes=processes, machines=max(machines, launch.machines))


def rank_variables(job: Job, count: int | None) -> dict[str, str]:
    """What a launcher tells the first of the job's processes."""
    launch, start = launch_of(job), job.start
    size, machines = count or 1, launch.machines if launch and count else 1
    values = {"WORLD_SIZE": size, "LOCAL_WORLD_SIZE": max(size // machines, 1), "GROUP_WORLD_SIZE": machines}
    values |= dict.fromkeys(("RANK", "LOCAL_RANK", "GROUP_RANK", "NODE_RANK"), 0)
    address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}
    in_slurm = slurm.variables(start.slurm, job.cwd) if start.slurm else {}
    return {name: str(value) for name, value in values.items()} | address | in_slurm


def has_ranks(job: Job, count: int | None) -> bool:
    """Whether the job would find those variables. For one process, accelerate sets none."""
    if job.start.is_slurm_step and not job.start.launcher:
        return False
    return job.start.launcher in ("torchrun", "deepspeed") or (count or 1) > 1


def _with_file(job: Job, name: str) -> Job:
    config = read_config(job.cwd / name, name)
    if not (
        sharding_files.is_deepspeed_config(config.values)
        or (not job.launcher and sharding_files.is_accelerate_config(config.values))
    ):
        raise UsageError(
            f"{name} is neither an accelerate config nor DeepSpeed's: it has no `distributed_type` and no "
            "`zero_optimization`. Give the file that the job is launched with."
        )
    file = str(config.path)
    return replace(job, configs={**job.configs, file: config}, launcher=(*job.launcher, file))


def with_launcher(job: Job, name: str | None) -> Job:
    """Adds the launcher's file, and the DeepSpeed config that this file or the command names."""
    job = _with_file(job, name) if name else job
    launch = launch_of(job)
    return _with_file(job, launch.deepspeed_file) if launch and launch.deepspeed_file else job
