"""Says how the rehearsal of a launched job differs from its launch."""

from collections.abc import Iterator
from datetime import timedelta

from diagnose.jobs.job import Job
from diagnose.jobs.launcher import launch_of
from diagnose.jobs.launching.slurm import allocation_of
from diagnose.memory.device.target import Target
from diagnose.runner.variables import withheld


def launch_notes(job: Job, target: Target | None) -> Iterator[str]:
    start, launch = job.start, launch_of(job)
    count = target.count if target and target.count else 1
    yield from start.notes
    if job.checked_from and count > 1:
        yield f"as rank 0 of {count}"
    elif start.launcher and launch and launch.processes is None:
        yield "as one process, since neither the command nor --devices says how many"
    elif start.slurm and ((gpus := allocation_of(start.slurm).gpus) or 1) > 1:
        yield f"on one of the {gpus} GPUs that it asks for, since it launches one process"
    if start.slurm and (seconds := allocation_of(start.slurm).seconds):
        yield f"for a time limit of {timedelta(seconds=seconds)}"
    if job.python:
        yield "in the job's own interpreter"
    elif start.python and start.notes:
        yield "in diagnose's interpreter, and not the script's: give that one with --python"
    if names := withheld(start.environment):
        yield f"without the {', '.join(names)} that it sets"
