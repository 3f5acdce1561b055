"""From what a user asks for to a DevicePlan, for the command and the Python API alike."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from diagnose.engine.check import Checker, Options
from diagnose.engine.live import sources_of
from diagnose.engine.planning.devices import Device, DeviceList, Prices
from diagnose.engine.planning.fitting import Fit, Fitting, bearing_on_fit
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
        self._plans = {each.label: self._plan(each) for each in self._list.with_usual(None)}
        self._any_plan = next(iter(self._plans.values()))

    def _plan(self, device: Device | None, gpus: int | None = None) -> Plan:
        name = device.label if device and device.is_named else None
        return Plan(replace(self._choices, device=name, devices=gpus or self._choices.devices), self._cwd)

    def plan_input(
        self, session: Session, name: str | None, arguments: Sequence[str], overlays: Overlays | None = None
    ) -> DevicePlan:
        with using(self._any_plan.interpreter_for(name, arguments)):
            return self._planned(session, lambda plan: plan.prepare(name, arguments, overlays))

    def plan_trainer(self, session: Session, trainer: object) -> DevicePlan:
        from diagnose.inputs import live_trainer  # It imports torch, which whoever has a Trainer has done.

        def prepare(plan: Plan) -> tuple[Job, Options]:
            job, options = plan.prepare(str(script), ())
            return replace(job, name=f"live {type(trainer).__name__}", modules=dict(sources_of(files))), options

        with Scratch() as folder:
            script, files = live_trainer.write(trainer, folder, leaves_cpu=True)
            return self._planned(session, prepare)

    def _planned(self, session: Session, prepare: Prepare) -> DevicePlan:
        def prepared(device: Device, gpus: int | None = None) -> tuple[Job, Options]:
            job, options = prepare((None if gpus else self._plans.get(device.label)) or self._plan(device, gpus))
            assert options.target
            if job.is_for_ipus or options.target.kind == "ipu":
                raise UsageError(f"{job.name} is written for IPUs, and a plan compares GPUs. Use diagnose check.")
            # A default `memory` describes one device, and not each of these. No setting hides a rule from a plan.
            target = replace(device.target, count=options.target.count, torch_version=options.target.torch_version)
            return job, replace(options, target=target, selection=Selection())

        try:
            devices = self._list.with_usual(self._usual(prepare))
            jobs = [prepared(device) for device in devices]
        except UsageError as error:
            raise UsageError(self._disclosed(Result("The input", error=str(error))).error) from None
        with session.rehearsing(self._choices.allow_unguarded) as rehearser:
            shared = SharedRehearsals(rehearser, [options.target for _, options in jobs if options.target])

            def fitting(device: Device, job: Job, options: Options) -> Fitting:
                def progress(message: str) -> None:
                    session.progress(f"{device.label}: {message}")

                progress(f"rehearsing {job.name}")
                return Fitting(Checker(bearing_on_fit(self._any_plan.probes), shared, options, progress), job)

            def row(device: Device, job: Job, options: Options) -> Row:
                gpus = (options.target and options.target.count) or 1
                fit = self._fit(alone := fitting(device, job, options), job)
                suggestion = fit.result.memory.ranks and fit.result.memory.ranks.suggestion
                if not fit.fits_with_fixes and suggestion and suggestion.devices > gpus:
                    with suppress(UsageError):  # Its launcher may not allow that number.
                        spread = self._fit(fitting(device, *prepared(device, suggestion.devices)), job, alone)
                        if spread.fits_with_fixes or spread.verdict == "fits":
                            return row_of(device, gpus, fit, (suggestion.devices, spread))
                return row_of(device, gpus, fit)

            rows = [row(device, *each) for device, each in zip(devices, jobs, strict=True)]
        return DevicePlan(redact(jobs[0][0].name), rows, shared.traces, self._disclosure.private)

    def _usual(self, prepare: Prepare) -> Target | None:
        with suppress(UsageError):  # The job may not go with this machine's device.
            return prepare(self._plan(None))[1].target if self._list.is_default else None
        return None

    def _fit(self, fitting: Fitting, job: Job, as_given: Fitting | None = None) -> Fit:
        try:
            fit = fitting.run(as_given)
        except UsageError as error:  # The tool that reads the config would refuse it on this device.
            fit = Fit(Result(job.name, error=str(error), without_data={}), "refused", [])
        return replace(fit, result=self._disclosed(fit.result))

    def _disclosed(self, result: Result) -> Result:
        return shareable(self._disclosure.applied_to(result))
