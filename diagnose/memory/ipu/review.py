"""One pipeline against every rule, and against the chips' memory."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from diagnose.memory.ipu.fields import MODES, Values, Violation, effective, field_violations, named
from diagnose.memory.ipu.layout import Layout, layout_of, model_violations
from diagnose.memory.ipu.records import ConfigUse, Mode, Pipeline, Workload
from diagnose.memory.ipu.sizing import Chip, Sizing, size


@dataclass(frozen=True)
class Sized:
    workload: Workload
    layout: Layout
    sizing: Sizing

    @property
    def peak(self) -> int:
        return max(self.sizing.totals)


@dataclass(frozen=True, eq=False)
class Review:
    pipeline: Pipeline
    config: ConfigUse
    chip: Chip = Chip()  # noqa: RUF009
    devices: int | None = None  # How many there are, if the user said.

    @cached_property
    def values(self) -> Values:
        """The trainer sets replication from `n_ipu`, and only then applies its overrides."""
        values, changes = effective(self.config), self.config.changes
        overridden = {change.name for change in changes if change.origin == "overrides"}
        before = effective(replace(self.config, changes=[each for each in changes if each.origin != "overrides"]))
        for mode in MODES:
            if self.pipeline.available and (name := named(mode, "replication_factor")) not in overridden:
                values[name] = self.pipeline.available // before[named(mode, "ipus_per_replica")]
        return values

    @cached_property
    def _refused(self) -> list[Violation]:
        found, available = field_violations(self.config), self.pipeline.available
        if found:
            return found
        for mode in MODES:
            field = named(mode, "ipus_per_replica")
            if not self.values[named(mode, "replication_factor")]:
                message = f"`n_ipu` is {available}, which leaves no replica, since `{field}` is {self.values[field]}."
                return [Violation(field, "replication", message)]
        return []

    def workloads(self, mode: Mode) -> list[Workload]:
        return [each for each in self.pipeline.workloads if each.mode == mode]

    def _misfits(self, workload: Workload) -> list[Violation]:
        return model_violations(self.pipeline.anatomy, self.values, workload)

    @cached_property
    def _programs(self) -> list[Sized]:
        anatomy, usable = self.pipeline.anatomy, [] if self._refused else self.pipeline.workloads
        layouts = [(each, layout_of(anatomy, self.values, each)) for each in usable if not self._misfits(each)]
        return [Sized(each, layout, size(anatomy, each, layout, self.chip)) for each, layout in layouts]

    def sized(self, mode: Mode) -> Sized | None:
        """The largest valid program of a mode, among those whose length is known."""
        own = (each for each in self._programs if each.workload.mode == mode and each.workload.length)
        return max(own, key=lambda each: each.peak, default=None)

    def _of_program(self, program: Sized) -> Iterator[Violation]:
        mode, sizing = program.workload.mode, program.sizing
        steps, replicas = self.values["gradient_accumulation_steps"], self.values[named(mode, "replication_factor")]
        if mode == "train" and self.pipeline.accumulation_known and steps < sizing.least_accumulation:
            message = f"`gradient_accumulation_steps` is {steps}, and a pipeline of {sizing.stages} forward stages"
            yield Violation(
                "gradient_accumulation_steps", "accumulation", f"{message} needs {sizing.least_accumulation} or more."
            )
        if self.devices and (needed := sizing.reserved_ipus * replicas) > self.devices:
            field, count = named(mode, "ipus_per_replica"), len(program.layout.layers)
            message = f"`{field}` is {count} and `{named(mode, 'replication_factor')}` is {replicas}, which takes"
            rounded = ", rounded up to a power of two" * (sizing.reserved_ipus > count)
            yield Violation(field, "replication", f"{message} {needed} IPUs{rounded}, and there are {self.devices}.")

    @cached_property
    def violations(self) -> dict[Violation, Workload | None]:
        """Each with the workload that it stops. None stands for all."""
        if self._refused:
            return dict.fromkeys(self._refused)
        found: dict[Violation, Workload | None] = {}
        placed_anyway = [Workload("train", 1, None)] if self.pipeline.arguments_built else []
        for workload in (*self.pipeline.workloads, *placed_anyway):
            found = dict.fromkeys(self._misfits(workload), workload) | found
        for program in self._programs:
            found = dict.fromkeys(self._of_program(program), program.workload) | found
        return found

    def overflowing(self, mode: Mode) -> list[int]:
        program = self.sized(mode)
        return program.sizing.above(self.chip.capacity) if program else []

    def mode_of(self, violation: Violation) -> Mode:
        workload = self.violations[violation]
        return workload.mode if workload else "inference" if violation.field.startswith("inference_") else "train"

    def needs_layout(self, mode: Mode) -> bool:
        """Whether this mode overflows, or breaks a rule that more accumulation would not meet."""
        modes = (self.mode_of(each) for each in self.violations if each.reason != "accumulation")
        return mode in modes or bool(self.overflowing(mode))

    def is_placed(self, mode: Mode) -> bool:
        """A config that the constructor refuses places nothing, whichever mode the field is for."""
        return not (self._refused or self.needs_layout(mode))

    def is_certain(self, mode: Mode) -> bool:
        return all(each.certain for each in self.workloads(mode))

    @property
    def is_sound(self) -> bool:
        broken = any(workload is None or workload.certain for workload in self.violations.values())
        return not broken and not any(self.overflowing(mode) for mode in MODES if self.is_certain(mode))

    @property
    def micro_batches_per_step(self) -> int:
        return int(self.values["gradient_accumulation_steps"] * max(self.values["replication_factor"], 1))
