"""Joins an input with its overlays and options into a job, and the device that it is checked for."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from diagnose.inputs.configs import is_config, load_input, on_ipus
from diagnose.inputs.dialects.recipe import recipe_of
from diagnose.inputs.hardware import allocated_hardware, gpus_here
from diagnose.inputs.launches import is_command, is_shell_script, load_launch
from diagnose.inputs.named_files import overlay_kind, with_configs
from diagnose.jobs.config_file import read_config
from diagnose.jobs.job import Job
from diagnose.jobs.launcher import launch_of, with_launcher
from diagnose.jobs.launching.slurm import allocation_of
from diagnose.jobs.launching.start import Start
from diagnose.jobs.overrides import Overrides
from diagnose.jobs.sharding_files import is_sharding_config
from diagnose.memory.device.cards import Card
from diagnose.memory.device.choice import choose_target
from diagnose.memory.device.hardware import Hardware
from diagnose.memory.device.target import Target
from diagnose.records.errors import UsageError
from diagnose.records.sharding import Launch
from diagnose.records.sizes import parse_size
from diagnose.system import interpreter

Overlays = Mapping[str, str]  # Their files, by kind.


def split_inputs(
    names: Sequence[str], cwd: Path, has_model: bool, fixes: bool = False, has_command: bool = False
) -> tuple[list[str | None], Overlays]:
    """The jobs, and the overlays on them. None stands for the job of a command, or of `--model` alone."""
    kinds: dict[str, str | None] = {}
    for name in filter(is_config, names):
        try:
            kinds[name] = overlay_kind(read_config(cwd / name, name))
        except UsageError as error:  # Its own check says what is wrong with it.
            if fixes and len(names) > 1:
                raise UsageError(f"{error} It may say where the other inputs run, so nothing was fixed.") from None
    jobs = [name for name in names if not kinds.get(name)]
    if not jobs or not all(map(is_config, jobs)):  # A script makes its own IPU config.
        kinds = {name: kind for name, kind in kinds.items() if kind != "IPU"}
        jobs = [name for name in names if not kinds.get(name)]
    if not jobs and not (has_model or has_command):
        return [*names], {}
    overlays: dict[str, str] = {}
    for name, kind in kinds.items():
        if kind and overlays.setdefault(kind, name) != name:
            raise UsageError(f"{overlays[kind]} and {name} are both {kind} configs. Give one at a time.")
    return [*jobs] or [None], overlays


def spread_over_gpus(
    job: Job, launchers: Sequence[str], devices: int | None, stand_ins: Sequence[str]
) -> tuple[Job, int | None]:
    """The job with the files that shard it, and the number of its GPUs."""
    for name in launchers or filter(None, [job.start.launcher_file]):
        if str((job.cwd / name).resolve()) not in job.launcher:
            job = with_launcher(job, name)
    job = job if job.launcher else with_launcher(job, None)
    launch = launch_of(job)
    count = devices or (_count(job, launch) if launch else None)
    if launch and count and count % launch.machines:
        where = launchers[0] if launchers else "its command"
        raise UsageError(f"{count} GPUs cannot be spread evenly over the {launch.machines} machines of {where}.")
    return with_configs(job, is_sharding_config, stand_ins) if count else job, count


def _count(job: Job, launch: Launch) -> int | None:
    """None for one process with no sharding or mixed precision, which is checked like a plain script."""
    count, sharding = launch.processes, launch.sharding
    if not (job.start.launcher or job.start.is_slurm_step):
        return count
    if count is None and (each := gpus_here()):
        count = each * launch.machines
    if count is None and sharding.method != "ddp":
        raise UsageError(
            f"The command shards the job with {sharding}, and does not say over how many GPUs. Give --devices."
        )
    count = count or 1
    return count if count > 1 or sharding.method != "ddp" or sharding.precision else None


def _require_usable(job: Job, target: Target | None) -> None:
    """An option that would have no effect is refused, so that nobody takes the answer for that option's."""
    is_on_ipus = target is not None and target.kind == "ipu"
    if job.only_places and not is_on_ipus:
        raise UsageError(f"{job.name} can only be sized for IPUs. Give --device ipu, or check a training script.")
    if job.overrides.options and not (is_on_ipus or job.recipe):
        raise UsageError(
            f"{job.overrides.options[0]} applies to configs and to jobs on IPUs. Change it in {job.name} instead."
        )
    if job.launcher and not job.start.launcher and (is_on_ipus or target is None or target.count is None):
        way_out = "Leave it out for IPUs." if is_on_ipus else "Give their number with --devices."
        raise UsageError(f"{job.display_name(job.launcher[0])} describes a job on GPUs. {way_out}")
    if job.overrides.mode and not job.only_places:
        raise UsageError(f"--mode applies to an IPU config on its own. {job.name} shows what it does, so leave it out.")


def _ram(hardware: Hardware) -> int | None:
    return parse_size(hardware.ram) if hardware.ram else None


@dataclass(frozen=True)
class Prepared:
    job: Job
    target: Target | None = None
    ram: int | None = None  # Only if the user gave it.


@dataclass(frozen=True)
class Preparation:
    """What holds for all inputs. Options win over a config's own hardware, and that over the defaults."""

    cwd: Path
    given: Hardware = field(default_factory=Hardware)
    defaults: Hardware = field(default_factory=Hardware)
    overrides: Overrides = field(default_factory=Overrides)
    substitutes: Mapping[str, str] = field(default_factory=dict)
    trusts_remote_code: bool = False
    static: bool = False
    cards: Mapping[str, Card] = field(default_factory=dict)  # The user's own.

    def __post_init__(self) -> None:
        """So that a bad option is reported once, and not for each input."""
        hardware = self.given.over(self.defaults)
        _ram(hardware)
        if not self.static:
            self._target(hardware)

    def _target(self, hardware: Hardware) -> Target | None:
        return choose_target(hardware.device, hardware.memory, hardware.torch_version, hardware.devices, self.cards)

    def _in_config(self, job: Job) -> Hardware:
        """The config's device is checked here, since it may be one of the user's own cards."""
        if (recipe := recipe_of(job)) is None:
            return Hardware()
        try:
            if device := recipe.plan.hardware.device:
                choose_target(device, None, None, cards=self.cards)
        except UsageError as error:
            raise recipe.dialect.keys.error("device", str(error)) from None
        return recipe.plan.hardware

    def _words(self, overlays: Overlays) -> list[str]:
        pairs = (f"{name}={os.path.relpath(path, self.cwd)}" for name, path in self.substitutes.items())
        words = [*overlays.values(), *self.given.words, *(word for pair in pairs for word in ("--substitute", pair))]
        words += ["--python", python] if (python := interpreter.other_executable()) else []
        return words + ["--trust-remote-code"] * self.trusts_remote_code

    def _as_launched(self, start: Start, hardware: Hardware, count: int | None) -> tuple[str | None, int | None]:
        """Several processes mean GPUs, even if the check runs on a Mac. A lone one may well be for that Mac."""
        if (count or 1) > 1 or (start.slurm and allocation_of(start.slurm).gpus):
            return hardware.device or "cuda", count
        alone = self._target(hardware)
        return hardware.device, None if alone and alone.kind in ("mps", "ipu") else count

    def reads_command(self, name: str | None, arguments: Sequence[str]) -> bool:
        return name is None and (not self.overrides.model or is_command(arguments, self.cwd))

    def prepare(self, name: str | None, arguments: Sequence[str] = (), overlays: Overlays | None = None) -> Prepared:
        overlays, stand_ins = overlays or {}, list(self.substitutes.values())
        for_ipus = (self.given.over(self.defaults).device or "").lower() == "ipu" or bool(self.overrides.mode)
        words = self._words(overlays)
        if self.reads_command(name, arguments) or (name and is_shell_script(name, self.cwd)):
            job = load_launch(name, arguments, self.cwd, [*self.overrides.words, *words])
            job = replace(job, overrides=self.overrides)
        else:
            job = load_input(name, arguments, self.cwd, self.overrides, stand_ins, for_ipus=for_ipus, words=words)
        beside = Hardware("ipu", ipu_config=overlays["IPU"]) if "IPU" in overlays else Hardware()
        named = self._in_config(job)
        hardware = self.given.over(beside.over(allocated_hardware(job.start).over(named.over(self.defaults))))
        if job.recipe and ((hardware.device or "").lower() == "ipu" or "IPU" in overlays):
            job = on_ipus(job, hardware.ipu_config)
        launchers = [overlays[kind] for kind in ("accelerate", "DeepSpeed") if kind in overlays]
        launchers = [*filter(None, [self.given.launcher if launchers else hardware.launcher]), *launchers]
        launchers = launchers if job.cwd == self.cwd.resolve() else [str(self.cwd / each) for each in launchers]
        job, count = spread_over_gpus(job, launchers, hardware.devices, stand_ins)
        job = replace(job, trusts_remote_code=self.trusts_remote_code, python=interpreter.other_executable())
        if self.static:
            return Prepared(job)
        device = hardware.device or ("ipu" if job.is_for_ipus else None)
        if job.checked_from and not hardware.devices:
            device, count = self._as_launched(job.start, replace(hardware, device=device), count)
        target = self._target(replace(hardware, device=device, devices=count))
        _require_usable(job, target)
        return Prepared(job, target, _ram(hardware))
