"""From what a user asks for to a DevicePlan, for the command and the Python API alike."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from diagnose.engine.check import Options
from diagnose.engine.live import as_live
from diagnose.engine.planning.devices import Device, DeviceList, Prices
from diagnose.engine.planning.fitting import Fit, Fitting, Placed
from diagnose.engine.planning.rows import row_of
from diagnose.engine.planning.sharing import SharedRehearsals
from diagnose.engine.selection import Selection
from diagnose.engine.session import Choices, Plan, Session
from diagnose.engine.settings import load_settings
from diagnose.inputs.preparation import Overlays
from diagnose.jobs.job import Job
from diagnose.memory.device.target import Target
from diagnose.privacy import Disclosure, shareable
from diagnose.records.device_plan import DevicePlan, Row
from diagnose.records.errors import UsageError
from diagnose.records.result import Result
from diagnose.secrets import redact
from diagnose.system.interpreter import using
from diagnose.system.scratch import Scratch

Prepare = Callable[[Plan], tuple[Job, Options]]


class Planner:
    def __init__(
        self, choices: Choices, names: Sequence[str], prices: Prices, cwd: Path, disclosure: Disclosure
    ) -> None:
        """Raises UsageError for any bad option."""
        self._choices, self._cwd, self._disclosure = choices, cwd, disclosure
        self._list = DeviceList(names, prices, load_settings(cwd).devices)
        self._any_plan, *_ = map(self._plan, self._list.named)

    def plan_input(
        self, session: Session, name: str | None, arguments: Sequence[str], overlays: Overlays | None = None
    ) -> DevicePlan:
        with using(self._any_plan.interpreter_for(name, arguments)):
            return self._planned(session, lambda plan: plan.prepare(name, arguments, overlays))

    def plan_trainer(self, session: Session, trainer: object) -> DevicePlan:
        from diagnose.inputs import live_trainer  # It imports torch, which whoever has a Trainer has done.

        def prepare(plan: Plan) -> tuple[Job, Options]:
            job, options = plan.prepare(str(script), ())
            return as_live(job, trainer, files), options

        with Scratch() as folder:
            script, files = live_trainer.write(trainer, folder, leaves_cpu=True)
            return self._planned(session, prepare)

    def _plan(self, device: Device | None, gpus: int | None = None) -> Plan:
        name = device.label if device and device.is_named else None
        return Plan(replace(self._choices, device=name, devices=gpus or self._choices.devices), self._cwd)

    def _placed(self, prepare: Prepare, device: Device, gpus: int | None = None) -> Placed:
        job, options = prepare(self._plan(device, gpus))
        assert options.target
        if job.is_for_ipus or options.target.kind == "ipu":
            raise UsageError(f"{job.name} is written for IPUs, and a plan compares GPUs. Use diagnose check.")
        # A default `memory` describes one device, and not each of these. No setting hides a rule from a plan.
        target = replace(device.target, count=options.target.count, torch_version=options.target.torch_version)
        return Placed(device.label, job, target, replace(options, target=target, selection=Selection()))

    def _usual(self, prepare: Prepare) -> Target | None:
        with suppress(UsageError):  # The job may not go with this machine's device.
            return prepare(self._plan(None))[1].target if self._list.is_default else None
        return None

    def _planned(self, session: Session, prepare: Prepare) -> DevicePlan:
        try:
            devices = self._list.with_usual(self._usual(prepare))
            placed = [self._placed(prepare, device) for device in devices]
        except UsageError as error:
            raise UsageError(self._disclosed(Result("The input", error=str(error))).error) from None
        with session.rehearsing(self._choices.allow_unguarded) as rehearser:
            shared = SharedRehearsals(rehearser, [each.target for each in placed])
            fitting = partial(Fitting, self._any_plan.probes, shared, session.progress)
            rows = [self._row(fitting, prepare, *each) for each in zip(devices, placed, strict=True)]
        disclosure = self._disclosure
        return DevicePlan(redact(placed[0].job.name), rows, shared.traces, disclosure.private, disclosure.include_data)

    def _row(self, fitting: Callable[[Placed], Fitting], prepare: Prepare, device: Device, placed: Placed) -> Row:
        """More GPUs are the last resort."""
        fit, gpus = self._fit(fitting(placed)), placed.target.count or 1
        suggestion = fit.result.memory.ranks and fit.result.memory.ranks.suggestion
        if not fit.fits_with_fixes and suggestion and suggestion.devices > gpus:
            with suppress(UsageError):  # Its launcher may not allow that number.
                spread = self._fit(fitting(self._placed(prepare, device, suggestion.devices)))
                if spread.fits_with_fixes or spread.verdict == "fits":
                    return row_of(device, gpus, fit, (suggestion.devices, spread))
        return row_of(device, gpus, fit)

    def _fit(self, fitting: Fitting) -> Fit:
        fit = fitting.run()
        return replace(fit, result=self._disclosed(fit.result))

    def _disclosed(self, result: Result) -> Result:
        return shareable(self._disclosure.applied_to(result))
