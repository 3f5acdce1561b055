"""The accelerate or DeepSpeed config that a job is launched with, as an overlay on the job."""

from dataclasses import replace

from diagnose.jobs import sharding_files
from diagnose.jobs.config_file import read_config
from diagnose.jobs.job import Job
from diagnose.records.errors import UsageError
from diagnose.records.sharding import Launch


def launch_of(job: Job) -> Launch | None:
    """Read anew each time, since a fix may have edited the files."""
    if not job.launcher:
        return None
    try:
        return sharding_files.launch_of(*(job.configs[file].values for file in job.launcher))
    except sharding_files.BadSetting as error:
        raise UsageError(f"{job.display_name(job.launcher[-1])}: {error}. Correct that first.") from None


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


def with_launcher(job: Job, name: str) -> Job:
    job = _with_file(job, name)
    launch = launch_of(job)
    return _with_file(job, launch.deepspeed_file) if launch and launch.deepspeed_file else job
