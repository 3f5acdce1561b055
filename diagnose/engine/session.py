"""From what a user asks for to Results, for the command, the Python API and the pytest plugin alike."""

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

from diagnose.engine.check import Checker, Options
from diagnose.engine.launch_notes import launch_notes
from diagnose.engine.registry import load_probes
from diagnose.engine.selection import Selection
from diagnose.engine.settings import load_settings
from diagnose.inputs.launches import typed_python
from diagnose.inputs.preparation import Overlays, Preparation
from diagnose.jobs.job import Job
from diagnose.jobs.overrides import Overrides, read_mode, read_task
from diagnose.memory.device.hardware import Hardware
from diagnose.records.errors import UsageError
from diagnose.records.result import Finding, ProbeResult, Result
from diagnose.records.sizes import parse_size
from diagnose.runner.client import Rehearser
from diagnose.runner.lookahead import Lookahead
from diagnose.secrets import redact
from diagnose.system.interpreter import OURS, Interpreter, NoInterpreter, find_interpreter, using


@dataclass(frozen=True)
class Choices:
    """The options of `diagnose check` that bear on its result, as they were given and under the same names."""

    device: str | None = None
    memory: str | None = None
    devices: int | None = None
    launcher: str | None = None
    ram: str | None = None
    disk: str | None = None
    torch_version: str | None = None
    fix: bool = False
    unsafe_fixes: bool = False
    diff: bool = False
    static: bool = False
    select: Sequence[str] | None = None
    ignore: Sequence[str] | None = None
    timeout: float | None = None
    substitute: Sequence[str] | None = None
    model: str | None = None
    task: str | None = None
    batch_size: int | None = None
    seq_len: int | None = None
    target_len: int | None = None
    mode: str | None = None
    trust_remote_code: bool = False
    allow_unguarded: bool = False  # No setting gives it, since a pyproject.toml comes with the code that it would free.
    python: str | None = None  # No setting gives it either: it names a program that runs outside the guard.

    @classmethod
    def among(cls, parameters: Mapping[str, Any]) -> Self:
        return cls(**{each.name: parameters[each.name] for each in fields(cls)})

    @property
    def overrides(self) -> Overrides:
        task, mode = read_task(self.task) if self.task else None, read_mode(self.mode) if self.mode else None
        return Overrides(self.model, task, self.batch_size, self.seq_len, self.target_len, mode)


class Plan:
    """The choices, checked and joined with the folder's settings."""

    def __init__(self, choices: Choices, cwd: Path) -> None:
        self.choices, self.cwd = choices, cwd
        self.settings = settings = load_settings(cwd)
        if choices.static and (choices.fix or choices.diff):
            raise UsageError("Fixes are verified by a rehearsal, so --fix and --diff do not go with --static.")
        self._python = _interpreter(choices.python, cwd, "--python") if choices.python else None
        self.probes = load_probes()
        selection = Selection(_codes(choices.select) or settings.select, [*_codes(choices.ignore), *settings.ignore])
        selection.validate(self.probes)
        substitutes = _substitutes(settings.substitute, choices.substitute or [], cwd)
        timeout = choices.timeout or settings.timeout
        self._options = Options(selection, choices.fix, choices.unsafe_fixes, choices.diff, timeout, substitutes)
        if disk := choices.disk or settings.disk:
            self._options = replace(self._options, disk=parse_size(disk))
        given = Hardware(choices.device, choices.memory, choices.devices, choices.ram, choices.launcher)
        self._preparation = Preparation(
            cwd,
            replace(given, torch_version=choices.torch_version),
            Hardware(settings.device, settings.memory, ram=settings.ram, torch_version=settings.torch_version),
            choices.overrides,
            substitutes,
            choices.trust_remote_code,
            choices.static,
            settings.devices,
        )

    def interpreter_for(self, name: str | None, arguments: Sequence[str]) -> Interpreter:
        """The one that was named, or else that of a typed command if it cannot be ours."""
        if self._python or self.choices.static or not self._preparation.reads_command(name, arguments):
            return self._python or OURS
        if typed := typed_python(arguments, self.cwd):
            return _interpreter(typed, self.cwd, "The command's interpreter")
        with suppress(NoInterpreter):
            usual = OURS if OURS.file_of("torch") else find_interpreter(shutil.which("python") or "python3", self.cwd)
            return usual if usual.file_of("torch") and usual.file_of("numpy") else OURS
        return OURS

    def prepare(
        self, name: str | None, arguments: Sequence[str], overlays: Overlays | None = None
    ) -> tuple[Job, Options]:
        prepared = self._preparation.prepare(name, arguments, overlays)
        return prepared.job, replace(self._options, target=prepared.target, ram=prepared.ram)


@dataclass
class Session:
    """Its checks share one rehearsal server, which starts with the first that needs it."""

    progress: Callable[[str], None] = lambda _: None
    preview: Callable[[Sequence[Finding]], None] = lambda _: None
    rehearser: Rehearser | None = None
    _lookahead: Lookahead | None = field(default=None, init=False)

    def check(
        self,
        plan: Plan,
        name: str | None,
        arguments: Sequence[str],
        overlays: Overlays | None = None,
        on_read: Callable[[Job], None] = lambda _: None,
    ) -> Result:
        """An input that cannot be read gives a Result too."""
        with ExitStack() as stack:
            try:
                stack.enter_context(using(plan.interpreter_for(name, arguments)))
                job, options = plan.prepare(name, arguments, overlays)
            except UsageError as error:
                unchecked = [ProbeResult(each.name, "inconclusive", "the input cannot be read") for each in plan.probes]
                return Result(name or "the command", unchecked, error=redact(str(error)))
            on_read(job)
            result = self.check_job(plan, job, options)
        result.rehearsal += launch_notes(job, options.target) if result.rehearsal else []
        return result

    def check_job(self, plan: Plan, job: Job, options: Options) -> Result:
        if plan.choices.static:
            return Checker(plan.probes, None, options).check(job)
        with self.rehearsing(plan.choices.allow_unguarded) as rehearser:
            self._lookahead = self._lookahead or Lookahead(rehearser)
            return Checker(plan.probes, self._lookahead, options, self.progress, self.preview).check(job)

    @contextmanager
    def rehearsing(self, allows_unguarded: bool) -> Iterator[Rehearser]:
        self.rehearser = self.rehearser or Rehearser()
        self.rehearser.allows_unguarded = allows_unguarded
        try:
            yield self.rehearser
        except BaseException:
            self.close()  # The next check would get this one's late reply.
            raise

    def close(self) -> None:
        rehearser, self.rehearser, self._lookahead = self.rehearser, None, None
        if rehearser:
            rehearser.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _interpreter(name: str, cwd: Path, what: str) -> Interpreter:
    try:
        found = find_interpreter(name, cwd)
    except NoInterpreter as error:
        raise UsageError(f"{what} {name} {error}. Give --python the path of the one that the job runs in.") from None
    if found.file_of("numpy") is None:
        raise UsageError(f"{what} {name} has no NumPy, which a rehearsal needs. Is it the job's? If so, install NumPy.")
    return found


def _codes(values: Sequence[str] | None) -> list[str]:
    return [code for value in values or [] for code in value.replace(",", " ").split()]


def _substitutes(defaults: dict[str, str], pairs: Sequence[str], cwd: Path) -> dict[str, str]:
    substitutes = dict(defaults)
    for pair in pairs:
        name, _, path = pair.partition("=")
        if not name or not path:
            raise UsageError(f"--substitute needs HUB_NAME=PATH, such as org/model=./local-model, and got {pair!r}.")
        substitutes[name] = str((cwd / Path(path).expanduser()).resolve())
    for name, path in substitutes.items():
        if not Path(path).exists():
            raise UsageError(f"The stand-in for {name} does not exist: {path}. Give a local file or folder.")
    return substitutes
