"""Reads a command from the outside in: what wraps it, its launcher, and the script, module or tool that it starts."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from diagnose.jobs.config_file import SUFFIXES
from diagnose.jobs.launching import slurm
from diagnose.jobs.launching.flags import Flags, pick_flags, take_flags
from diagnose.jobs.launching.start import Start
from diagnose.jobs.launching.words import Word
from diagnose.records.errors import UsageError

Words = Sequence[Word]

KNOWN = "python, torchrun, accelerate launch, deepspeed, trl, axolotl train and llamafactory-cli train"
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)

_PYTHON = re.compile(r"python(3(\.\d+)?)?")
_MOST_PROCESSES = 4096
_TORCHRUN_SWITCHES = {"standalone", "m", "module", "no_python", "run_path", "use_env", "virtual_local_rank"}
_DEEPSPEED_SWITCHES = {
    *("module", "no_python", "no_local_rank", "no_ssh", "no_ssh_check", "force_multi", "save_pid", "q", "quiet"),
    *("elastic_training", "bind_cores_to_rank"),
}
_ACCELERATE_SWITCHES = {
    *("m", "module", "no_python", "cpu", "multi_gpu", "tpu", "ipex", "use_xpu", "use_deepspeed", "use_fsdp", "debug"),
    *("use_megatron_lm", "use_parallelism_config", "same_network", "q", "quiet", "enable_cpu_affinity"),
    *("dynamo_use_fullgraph", "dynamo_use_dynamic", "dynamo_use_regional_compilation", "downcast_bf16"),
}
# Those that TRL's command passes on to accelerate.
_TRL_TO_ACCELERATE = {
    *("accelerate_config", "config_file", "num_processes", "num_machines", "machine_rank", "mixed_precision"),
    *("main_process_ip", "main_process_port", "multi_gpu", "use_fsdp", "use_deepspeed", "zero_stage", "gpu_ids"),
}
_TRL_STAGES = ("sft", "dpo", "kto", "grpo", "rloo", "reward")
_UV_SWITCHES = {
    *("m", "module", "s", "script", "frozen", "locked", "no_sync", "active", "isolated", "offline", "no_project"),
    *("all_extras", "all_groups", "no_dev", "dev", "q", "quiet", "v", "verbose", "no_cache", "n", "exact"),
}
# Programs that only run the rest of the command, and their options that take no value.
_WRAPPERS = {
    "env": {"i", "ignore_environment"},
    "time": {"v", "p"},
    "timeout": {"foreground", "preserve_status"},
    "taskset": {"c", "a"},
    **{name: set[str]() for name in ("nohup", "exec", "nice", "stdbuf", "setsid")},
}
_RUNNERS = ("uv", "poetry", "pdm", "pixi", "pipenv", "conda", "mamba", "micromamba")


def program_of(words: Words) -> str:
    return os.path.basename(words[0].text) if words else ""


def unwrapped(words: Words, start: Start) -> tuple[list[Word], Start]:
    """Without leading assignments, and programs such as `env`, `uv run` and `srun`."""
    rest = list(words)
    while rest:
        program = program_of(rest)
        if found := ASSIGNMENT.fullmatch(rest[0].text):
            value = {} if rest.pop(0).unknown else {found[1]: found[2]}
            start = replace(start, environment={**start.environment, **value})
            continue
        if program in ("srun", "sbatch"):
            options, rest = slurm.take_options(rest[1:])
            start = replace(
                start, slurm={"started_by": program, **start.slurm, **options}, is_slurm_step=program == "srun"
            )
            folder = options.get("chdir")
            rest = [Word.of("bash"), *rest] if program == "sbatch" and rest else rest
        elif program in _WRAPPERS:
            flags, rest = take_flags(rest[1:], _WRAPPERS[program], short="oenC")
            rest, folder = rest[program in ("timeout", "taskset") :], _text(flags, "C", "chdir")
        elif program in _RUNNERS and rest[1:] and rest[1].text == "run":
            switches = _UV_SWITCHES if program == "uv" else {"no_capture_output", "live_stream"}
            flags, rest = take_flags(rest[2:], switches)
            folder = _text(flags, "directory", "cwd")
            if flags.keys() & {"m", "module"} or program_of(rest).endswith(".py"):
                rest = [Word.of("python"), *[Word.of("-m")] * bool(flags.keys() & {"m", "module"}), *rest]
        else:
            break
        start = replace(start, cwd=(start.cwd / folder).resolve()) if folder else start
    return rest, start


def is_launch(words: Words) -> bool:
    """Whether an unwrapped command starts Python, a launcher or a training tool."""
    program = program_of(words)
    return program in _PROGRAMS or bool(_PYTHON.fullmatch(program)) or program.endswith(".py")


def read_command(words: Words, start: Start) -> Start:
    words, start = unwrapped(words, start)
    if words and words[0].unknown:
        raise UsageError(f"The program cannot be known: {words[0].unknown}. Write it out.")
    if not is_launch(words):
        named = f"{program_of(words)[:60]!r} is not a command that diagnose reads" if words else "The command is empty"
        raise UsageError(f"{named}. It reads {KNOWN}, and shell scripts that hold one of them.")
    program, folder = program_of(words), os.path.dirname(words[0].text)
    if program.endswith(".py"):
        return _target(words, start, is_module=False)
    if folder:
        start = replace(start, python=str(start.cwd / folder / (program if _PYTHON.fullmatch(program) else "python")))
    return _PROGRAMS.get(program, _python)(words[1:], start)


def _text(flags: Flags, *names: str) -> str | None:
    return next((flags[name].text for name in names if name in flags), None)


def _known(word: Word, what: str) -> str:
    if word.unknown:
        raise UsageError(f"{what} cannot be known: {word.unknown}. Write its value out.")
    if word.unset:
        raise UsageError(f"{what} needs ${word.unset}, which is not set. Give it a value, and check again.")
    return word.text


def _number(flags: Flags, *names: str) -> int | None:
    """None where the machine decides. Of a range, the least."""
    name = next(filter(flags.__contains__, names), None)
    if name is None or flags[name].unknown or flags[name].unset or flags[name].text in ("gpu", "auto", "-1"):
        return None
    found = re.fullmatch(r"(\d{1,9})(:\d+)?", flags[name].text)
    if not (found and 0 < int(found[1]) <= _MOST_PROCESSES):
        raise UsageError(f"--{name} must be a number from 1 to {_MOST_PROCESSES}, and is {flags[name].text[:40]!r}.")
    return int(found[1])


def _target(words: Words, start: Start, is_module: bool) -> Start:
    if not words:
        raise UsageError("The command names no script or module. Give the whole command that trains.")
    name = _known(words[0], "The script")
    if is_module and name in _MODULES:
        return _MODULES[name](words[1:], start)
    if is_module and name.removeprefix("trl.scripts.") in _TRL_STAGES and name.startswith("trl."):
        return _trl([Word.of(name.rpartition(".")[2]), *words[1:]], start)
    start = replace(start, module=name) if is_module else replace(start, script=name)
    return _with_arguments(words[1:], start)


def _with_arguments(words: Words, start: Start) -> Start:
    for number, word in enumerate(words):
        before = words[number - 1].text if number else ""
        name = word.text.partition("=")[0] if "=" in word.text else before if before.startswith("-") else ""
        _known(word, f"The value of {name}" if name else f"Argument {number + 1} of the job")
    return replace(start, arguments=tuple(words))


def _launched(flags: Flags, words: Words, start: Start) -> Start:
    if "no_python" in flags:
        return read_command(words, start)
    return _target(words, start, is_module=bool(flags.keys() & {"m", "module"}))


def _python(words: Words, start: Start) -> Start:
    rest = list(words)
    while rest and (option := rest[0].text).startswith("-"):
        found = re.fullmatch(r"-[bBdEiIOPqsSuvx]*(?:([mcWX])(.*))?", option, re.DOTALL)
        if found is None or option == "-" or found[1] == "c":
            raise UsageError(f"`python {option[:12]}` runs no file. Give a command that names a script or a module.")
        rest[:1] = [rest[0].part(found.start(2))] if found[2] else []
        if found[1] == "m":
            return _target(rest, start, is_module=True)
        del rest[: bool(found[1])]
    return _target(rest, start, is_module=False)


def _spread(start: Start, launcher: str, each: int | None, machines: int | None) -> Start:
    machines = machines or 1
    return replace(
        start, launcher=launcher, processes=each and each * machines, machines=machines, takes_all_gpus=not each
    )


def _torchrun(words: Words, start: Start, passes_rank: bool = False) -> Start:
    flags, rest = take_flags(words, _TORCHRUN_SWITCHES)
    names = [name for name in flags if name.startswith("nproc")]  # Its parser takes any start of a name.
    start = _spread(start, "torchrun", _number(flags, *names) if names else 1, _number(flags, "nnodes"))
    option = "--local-rank=0" if passes_rank and "use_env" not in flags else None
    return _launched(flags, rest, replace(start, rank_option=option))


def _deepspeed(words: Words, start: Start) -> Start:
    flags, rest = take_flags(words, _DEEPSPEED_SWITCHES)
    each, machines = _number(flags, "num_gpus", "num_accelerators"), _number(flags, "num_nodes")
    if hosts := _text(flags, "include", "i"):
        slots = hosts.split("@")[0].partition(":")[2]
        each, machines = len(slots.split(",")) if slots else None, hosts.count("@") + 1
    option = None if "no_local_rank" in flags else "--local_rank=0"
    return _launched(flags, rest, replace(_spread(start, "deepspeed", each, machines), rank_option=option))


def _under_accelerate(flags: Flags, start: Start) -> Start:
    if other := next(filter(flags.__contains__, ("tpu", "use_megatron_lm")), None):
        raise UsageError(f"diagnose cannot rehearse `accelerate launch --{other}`. Check the script without it.")
    file = _known(flags["config_file"], "--config_file") if "config_file" in flags else None
    processes, gpus = _number(flags, "num_processes"), _text(flags, "gpu_ids") or "all"
    counts = ("num_processes", "num_machines")
    relevant = [
        name for name in flags if re.match("mixed_|fsdp_|zero|offload_|deepspeed_config|use_|multi_|cpu$", name)
    ]
    options = {name: _known(flags[name], f"--{name}") for name in relevant}
    return replace(
        start,
        launcher="accelerate",
        processes=processes or (len(gpus.split(",")) if gpus != "all" and not file else None),
        machines=_number(flags, "num_machines") or 1,
        takes_all_gpus=True,
        accelerate=options | {name: str(count) for name in counts if (count := _number(flags, name))},
        launcher_file=file,
    )


def _accelerate_launch(words: Words, start: Start) -> Start:
    flags, rest = take_flags(words, _ACCELERATE_SWITCHES)
    return _launched(flags, rest, _under_accelerate(flags, start))


def _after(command: str, tool: str, words: Words) -> Words:
    if program_of(words) != command:
        raise UsageError(f"Of {tool}'s commands, only `{tool} {command}` trains. Give that one.")
    return words[1:]


def _trl(words: Words, start: Start) -> Start:
    if program_of(words) not in _TRL_STAGES:
        raise UsageError(f"Give one of TRL's commands that train: {', '.join(_TRL_STAGES)}.")
    flags, rest = pick_flags(words[1:], {"config", *_TRL_TO_ACCELERATE}, _ACCELERATE_SWITCHES)
    if "accelerate_config" in flags:
        flags["config_file"] = flags.pop("accelerate_config")
    config = _known(flags["config"], "--config") if "config" in flags else None
    start = start if start.launcher else _under_accelerate(flags, start)
    return _with_arguments(rest, replace(start, tool="trl", stage=words[0].text, script=config))


def _with_config(words: Words, start: Start) -> Start:
    """The config is the first word that names such a file and is not an option's value."""
    for number, word in enumerate(words):
        follows_option = number > 0 and re.fullmatch(r"-[^=]*", words[number - 1].text)
        if word.text.lower().endswith(SUFFIXES) and "=" not in word.text and not follows_option:
            start = replace(start, script=_known(word, "The config"))
            return _with_arguments([*words[:number], *words[number + 1 :]], start)
    return _with_arguments(words, start)


def _axolotl(words: Words, start: Start) -> Start:
    divider = next((number for number, word in enumerate(words) if word.text == "--"), len(words))
    names = {"launcher", "num_processes", "main_process_port", "accelerate", "no_accelerate"}
    flags, rest = pick_flags(words[:divider], names, {"accelerate", "no_accelerate"})
    launcher = "python" if "no_accelerate" in flags else _text(flags, "launcher") or "accelerate"
    if launcher == "torchrun":
        return _torchrun([*words[divider + 1 :], Word.of("-m"), Word.of("axolotl.cli.train"), *rest], start)
    if launcher == "accelerate":
        start = _under_accelerate(flags | take_flags(words[divider + 1 :], _ACCELERATE_SWITCHES)[0], start)
    return _axolotl_module(rest, start)


def _axolotl_module(words: Words, start: Start) -> Start:
    start = _with_config(words, replace(start, tool="axolotl"))
    if start.script is None:
        raise UsageError("The command names no config for Axolotl. Give the path of its YAML file.")
    return start


def _llamafactory(words: Words, start: Start) -> Start:
    """It starts torchrun by itself, and reads that one's settings from the environment."""
    flags = {name.lower(): Word.of(value) for name, value in start.environment.items()}
    if not start.launcher:
        start = _spread(start, "torchrun", _number(flags, "nproc_per_node"), _number(flags, "nnodes"))
    return _with_config(_after("train", "llamafactory-cli", words), replace(start, tool="llamafactory"))


Reader = Callable[[Words, Start], Start]

_PROGRAMS: dict[str, Reader] = {
    "torchrun": _torchrun,
    "accelerate": lambda words, start: _accelerate_launch(_after("launch", "accelerate", words), start),
    "accelerate-launch": _accelerate_launch,
    "deepspeed": _deepspeed,
    "trl": _trl,
    "axolotl": lambda words, start: _axolotl(_after("train", "axolotl", words), start),
    "llamafactory-cli": _llamafactory,
    "lmf": _llamafactory,
}
_MODULES: dict[str, Reader] = {
    "torch.distributed.run": _torchrun,
    "torch.distributed.launch": lambda words, start: _torchrun(words, start, passes_rank=True),
    "accelerate.commands.launch": _accelerate_launch,
    "deepspeed.launcher.runner": _deepspeed,
    "axolotl.cli.train": _axolotl_module,
    "llamafactory.cli": _llamafactory,
}
