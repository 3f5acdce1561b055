"""The moments at which a job's models make it outgrow the RAM, and what a fix for one has to show."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

from diagnose.memory.device.forecast import forecast_of as replay_of
from diagnose.memory.host.forecast import MODEL, Forecast
from diagnose.memory.host.model import GAPS, IN_WORKERS, OFFLOADED, Share
from diagnose.memory.host.record import Checkpoint, Stretch
from diagnose.probe import Case, Effect
from diagnose.records.result import Severity
from diagnose.records.sizes import format_size

from ..device_memory.job_code import JobCode
from ..device_memory.loads import Load, loads
from ..device_memory.search import Search
from .outlook import forecast_of, got_as_far, other_causes

Cause = Literal["model", "batch", "saving"]


@dataclass(frozen=True)
class Overload:
    case: Case
    forecast: Forecast
    stretch: Stretch
    share: Share
    need: int  # Of the whole job, at that moment.

    @property
    def room(self) -> float:
        """What the job's data and imports leave to its models."""
        return self.forecast.study.ram - (self.need - self.share.total)

    @property
    def is_on_mac(self) -> bool:
        target = self.forecast.study.target
        return target is not None and target.kind == "mps"

    @property
    def runs_in_ram(self) -> bool:
        return self.share.phase == "on the CPU" or self.is_on_mac

    @property
    def is_on_cuda(self) -> bool:
        trace = self.forecast.study.trace
        return trace is not None and trace.target.kind == "cuda"

    @property
    def checkpoint(self) -> Checkpoint | None:
        return self.forecast.study.runs[0].largest_checkpoint

    def within(self, room: float, **target: Any) -> tuple[Load, JobCode] | None:
        """The traced step as a load on a device with this much room, for the search that a device's faults get."""
        trace, traced = self.forecast.study.trace, self.share.traced
        if trace is None or traced is None:
            return None
        untraced = sum(self.share.sizes.get(name, 0) for name in (GAPS, IN_WORKERS))
        each = room * (1 - untraced / self.share.total) / self.forecast.study.processes
        smaller = replace(trace, target=replace(trace.target, memory=max(int(each), 1), **target))
        replay = replay_of(smaller)
        load = Load(replay, next(peak for peak in replay.peaks if peak.number == traced.number), "")
        return load, JobCode(replace(self.case, trace=smaller), load.section)

    @cached_property
    def step(self) -> tuple[Load, JobCode] | None:
        return self.within(self.room)

    @cached_property
    def cause(self) -> Cause:
        if self.share.phase == "saving":
            return "saving"
        if not (self.runs_in_ram and self.step):
            return "model"
        load, code = self.step
        mapped = self.stretch.model.mapped if self.share.phase == "on the CPU" else 0
        least = min(Search(load, code).least_need(), load.estimate(load.shape._replace(rows=1)))
        return "batch" if least - mapped < load.room else "model"

    @property
    def severity(self) -> Severity:
        """A Mac swaps, where Linux kills the job."""
        return "error" if self.need - self.share.error > self.forecast.study.ram and not self.is_on_mac else "warning"

    def against_limit(self) -> str:
        study = self.forecast.study
        ranks = f" in {study.processes} processes" * (study.processes > 1)
        whose = "this machine has" if study.source == "this machine" else "there is"
        outcome = ", so it may not fit" if self.need <= study.ram else ", so the Mac would swap" * self.is_on_mac
        need = f"{format_size(self.need)} ({self.forecast.basis})"
        return f"{need}{ranks}, and {whose} {format_size(study.ram)} of RAM{outcome}"

    def advice(self, text: str) -> str:
        is_assumed = self.forecast.study.target is None and self.share.phase == "on the CPU"
        return text + " If the job is meant for a GPU, name that with --device." * is_assumed

    def effect(self) -> Callable[[Case], Effect]:
        def effect(after: Case) -> Effect:
            forecast = forecast_of(after)
            if forecast is None:
                return Effect(False, {})
            apart = {each.cause for each in _overloads(self.case)} - {self.cause}  # They have findings of their own.
            remains = any(each.cause not in apart for each in _overloads(after))
            ran = any(each.model.runs for each in forecast.runs[0].stretches) or not self.stretch.model.runs
            figures = {"peak_ram_bytes": forecast.peak(without=other_causes(forecast, MODEL))}
            return Effect(ran and not remains and got_as_far(self.case, forecast), figures)

        return effect


def _overloads(case: Case) -> Iterator[Overload]:
    """The worst first."""
    if (forecast := forecast_of(case)) and MODEL in forecast.causes:
        for need, part in forecast.too_much_with_model():
            assert part.share
            yield Overload(case, forecast, part.stretch, part.share, need)


def is_reported_for_device(case: Case) -> bool:
    """The memory of a Mac or a CPU is the RAM itself, so a fault of the device's is the same fault."""
    is_shared = case.trace is not None and case.trace.target.kind != "cuda" and not case.trace.unmodelled
    return is_shared and any(load.cause for load in loads(case))


def offload_alone_overflows(case: Case) -> bool:
    return any(each.share.sizes.get(OFFLOADED, 0) > each.forecast.study.ram for each in _overloads(case))


def overload_of(case: Case, cause: Cause) -> Overload | None:
    """The worst overload with this cause, unless another probe reports it."""
    if is_reported_for_device(case) or offload_alone_overflows(case):
        return None
    return next((each for each in _overloads(case) if each.cause == cause), None)
