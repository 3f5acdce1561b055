"""Reads what the options of `sbatch` and `srun` ask for, and the variables that Slurm then sets."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from diagnose.jobs.launching.flags import take_flags
from diagnose.jobs.launching.words import Word
from diagnose.records.errors import UsageError

_SHORT = {"N": "nodes", "n": "ntasks", "G": "gpus", "t": "time", "c": "cpus_per_task", "D": "chdir", "a": "array"}
_SWITCHES = {
    *("l", "label", "u", "unbuffered", "v", "verbose", "Q", "quiet", "K", "kill_on_bad_exit", "pty", "exclusive"),
    *("overlap", "exact", "requeue", "no_requeue", "parsable", "O", "overcommit", "s", "oversubscribe", "E", "k"),
    *("preserve_env", "no_kill", "no_container_mount_home", "container_writable", "container_remap_root"),
}
_DIRECTIVE = re.compile(r"#SBATCH\s(.*)")
_UNITS = "KMGT"


@dataclass(frozen=True)
class Allocation:
    """What a job asks Slurm for."""

    nodes: int
    tasks: int
    gpus: int | None  # Of each node.
    gpu_type: str | None
    ram: int | None  # Of each node.
    cpus: int | None  # Of each task.
    seconds: int | None


def take_options(words: Sequence[Word]) -> tuple[dict[str, str], list[Word]]:
    flags, rest = take_flags(words, _SWITCHES, short="".join(_SHORT) + "pJoeAw")
    return {_SHORT.get(name, name): word.text for name, word in flags.items() if not word.unknown}, rest


def directives(text: str) -> dict[str, str]:
    """As in Slurm, those after the first command do not count."""
    options: dict[str, str] = {}
    for number, line in enumerate(text.splitlines(), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            break
        if found := _DIRECTIVE.match(line):
            try:
                options |= take_options([Word.of(each) for each in shlex.split(found[1], comments=True)])[0]
            except ValueError as error:
                raise UsageError(f"The #SBATCH on line {number} cannot be read: {error}. Correct that first.") from None
    return options


def _match(options: Mapping[str, str], name: str, pattern: str, example: str) -> re.Match[str] | None:
    if name not in options:
        return None
    if found := re.fullmatch(pattern, options[name], re.IGNORECASE):
        return found
    raise UsageError(f"Slurm's --{name.replace('_', '-')} is {options[name][:40]!r}. Write it like {example}.")


def _count(options: Mapping[str, str], name: str) -> int | None:
    found = _match(options, name, r"([1-9]\d{0,5})(-\d+)?", "2")
    return int(found[1]) if found else None


def _bytes(options: Mapping[str, str], name: str) -> int:
    found = _match(options, name, r"(\d{1,12})([KMGT]?)B?", "64G")
    return int(found[1]) << 10 * (_UNITS.index(found[2].upper() or "M") + 1) if found else 0


def _seconds(options: Mapping[str, str]) -> int | None:
    found = _match(options, "time", r"(?:(\d+)-)?(\d+(?::\d+){0,2})|infinite|unlimited|-1", "1-12:00:00")
    if not (found and found[2]):
        return None
    parts = list(map(int, found[2].split(":")))
    units = (3600, 60, 1) if found[1] or len(parts) == 3 else (60, 1)
    return int(found[1] or 0) * 86400 + sum(part * unit for part, unit in zip(parts, units, strict=False)) or None


def _gpus(options: Mapping[str, str], nodes: int, tasks: int) -> tuple[str | None, int | None]:
    """Their type, and how many each node has."""
    for name, times in (("gpus_per_node", nodes), ("gpus", 1), ("gpus_per_task", tasks)):
        if found := _match(options, name, r"(?:([\w.-]+):)?(\d{1,5})", "4 or a100:4"):
            return found[1], -(-int(found[2]) * times // nodes) or None
    found = re.search(r"(?:^|,)gpu(?::(?!\d+(?:,|$))([\w.-]+))?(?::(\d{1,5}))?(?:,|$)", options.get("gres", ""))
    return (found[1], int(found[2] or 1) or None) if found else (None, None)


def allocation_of(options: Mapping[str, str]) -> Allocation:
    nodes, cpus = _count(options, "nodes") or 1, _count(options, "cpus_per_task")
    tasks = _count(options, "ntasks") or nodes * (_count(options, "ntasks_per_node") or 1)
    kind, gpus = _gpus(options, nodes, tasks)
    by_cpu = _bytes(options, "mem_per_cpu") * (cpus or 1) * -(-tasks // nodes)
    if per_gpu := _count(options, "cpus_per_gpu"):
        by_cpu = _bytes(options, "mem_per_cpu") * per_gpu * (gpus or 1)
    ram = _bytes(options, "mem") or _bytes(options, "mem_per_gpu") * (gpus or 0) or by_cpu
    kind = kind or (options.get("constraint", options.get("C")) if gpus else None)
    return Allocation(nodes, tasks, gpus, kind, ram or None, cpus, _seconds(options))


def variables(options: Mapping[str, str], cwd: Path) -> dict[str, str]:
    """As the first task of the first node sees them."""
    asked = allocation_of(options)
    nodes, tasks = asked.nodes, asked.tasks
    first_of_array = re.match(r"\d+", options.get("array", ""))
    values = {
        **dict.fromkeys(("JOB_ID", "JOBID"), 1),
        **dict.fromkeys(("PROCID", "LOCALID", "NODEID"), 0),
        **dict.fromkeys(("NNODES", "JOB_NUM_NODES"), nodes),
        **dict.fromkeys(("NTASKS", "NPROCS"), tasks),
        **dict.fromkeys(("GPUS_ON_NODE", "GPUS_PER_NODE"), asked.gpus),
        **dict.fromkeys(("NODELIST", "JOB_NODELIST"), "localhost"),
        "GPUS": asked.gpus and asked.gpus * nodes,
        "NTASKS_PER_NODE": -(-tasks // nodes),
        "CPUS_PER_TASK": asked.cpus,
        "JOB_NAME": options.get("job_name", options.get("J", "job")),
        "SUBMIT_DIR": cwd,
        "ARRAY_JOB_ID": first_of_array and 1,
        "ARRAY_TASK_ID": first_of_array and first_of_array[0],
    }
    return {f"SLURM_{name}": str(value) for name, value in values.items() if value is not None}
