"""Turns the solver's layouts into the fewest fields that a config must change."""

from dataclasses import dataclass, field, replace

from diagnose.memory.ipu.families import family_of
from diagnose.memory.ipu.fields import MODES, Values, named, slicing_fields
from diagnose.memory.ipu.layout import Layout, layout_of
from diagnose.memory.ipu.records import Change, Mode
from diagnose.memory.ipu.review import Review
from diagnose.memory.ipu.solver import Solver

DEFAULT_DEVICES = 16
LARGEST_MACHINE = 64


def most_devices(review: Review) -> int:
    own = max(review.values[named(mode, "ipus_per_replica")] for mode in MODES)
    limits = filter(None, (review.devices, review.pipeline.available))
    return min(limits, default=max(DEFAULT_DEVICES, review.chip.reserved(own)))


def _slicing_values(review: Review, mode: Mode, layout: Layout) -> Values:
    slicing = family_of(review.pipeline.anatomy).slicing
    values: Values = {splits: None for _, splits in slicing_fields(mode)}
    for (factor, splits), each in zip(slicing_fields(mode), (layout.table, layout.head), strict=True):
        if slicing == "split lists" or (slicing == "projection" and "projection" in factor):
            values |= {splits: list(each.per_ipu), factor: None} if each.per_ipu else {factor: each.count}
    is_refused = any(each.reason in ("indivisible", "unsupported") for each in review.violations)
    if slicing == "training factor" and (mode == "train" or is_refused):
        factor, splits = slicing_fields("train")[0]
        values |= {splits: None, factor: max(layout.table.count, layout.head.count)}
    return values


def _values_of(review: Review, mode: Mode, layout: Layout) -> Values:
    count, proportion = len(layout.layers), review.values[named(mode, "matmul_proportion")]
    values = {named(mode, "layers_per_ipu"): list(layout.layers), named(mode, "ipus_per_replica"): count}
    if count == 1 == review.values[named(mode, "ipus_per_replica")]:  # The layers are then not read.
        values = {}
    if isinstance(proportion, list) and len(proportion) != count:
        values[named(mode, "matmul_proportion")] = min(proportion)
    values |= _slicing_values(review, mode, layout)
    if mode == "train":
        values |= {"optimizer_state_offchip": layout.offchip, "recompute_checkpoint_every_layer": layout.checkpoints}
    return values


@dataclass(frozen=True)
class Draft:
    """A config with some fields changed."""

    review: Review
    edits_in_place: bool = True  # Otherwise the fields are set on the loaded config, and nothing inherits them.
    changes: Values = field(default_factory=dict)

    def setting(self, wanted: Values) -> "Draft":
        """Leaves out each field that would have its wanted value anyway."""
        draft = self
        for name, value in wanted.items():
            config, is_refused = draft.review.config, any(each.field == name for each in draft.review.violations)
            if draft.review.values[name] != value or (is_refused and config.given.get(name, value) != value):
                later = [replace(each, value=value) if each.name == name else each for each in config.changes]
                if any(each.name == name for each in later):
                    config = replace(config, changes=later)
                elif self.edits_in_place:
                    config = replace(config, given=config.given | {name: value})
                else:
                    config = replace(config, changes=[*later, Change(name, value, "keyword")])
                draft = replace(
                    draft, review=replace(draft.review, config=config), changes=draft.changes | {name: value}
                )
        return draft

    def _solved_layout(self, mode: Mode, keeps_count: bool, most: int) -> Layout | None:
        review, pipeline = self.review, self.review.pipeline

        def replicas(ipus: int) -> int:
            return (
                pipeline.available // ipus if pipeline.available else review.values[named(mode, "replication_factor")]
            )

        workloads = review.workloads(mode)
        if not workloads or not all(each.length for each in workloads):
            return None
        workload = max(workloads, key=lambda each: (each.generates, each.rows * each.beams * (each.length or 0)))
        start = layout_of(pipeline.anatomy, review.values, workload)
        shards = replicas if review.values["replicated_tensor_sharding"] else lambda _: 1
        solver = Solver(pipeline.anatomy, workload, start, review.chip, shards)
        counts = [count for count in solver.counts(most) if not review.devices or count * replicas(count) <= most]
        return solver.solve([count for count in counts if not keeps_count or count == len(start.layers)])

    def with_enough_accumulation(self) -> "Draft":
        program = self.review.sized("train")
        if program and any(each.reason == "accumulation" for each in self.review.violations):
            return self.setting({"gradient_accumulation_steps": program.sizing.least_accumulation})
        return self

    def _with_layout(self, mode: Mode, keeps_count: bool = False) -> "Draft":
        review, program = self.review, self.review.sized(mode)
        # A marginal config of the user's stands. A new one should be clear of that band.
        is_tight = review.pipeline.config is None and program and program.peak > review.chip.marginal_from
        is_needed = (review.needs_layout(mode) or is_tight) and review.is_certain(mode)
        layout = self._solved_layout(mode, keeps_count, most_devices(review)) if is_needed else None
        return self.setting(_values_of(review, mode, layout)) if layout else self

    def improved(self, keeps_count: bool = False) -> "Draft":
        """With a new layout for each mode that needs one and has one."""
        draft = self._with_layout("train", keeps_count)
        if draft.review.needs_layout("inference") and not self.review.needs_layout("inference"):
            # It inherited the new layout, and was better off with the old.
            names = [named("inference", name) for name in ("layers_per_ipu", "ipus_per_replica", "matmul_proportion")]
            draft = draft.setting({name: self.review.values[name] for name in names})
        draft = draft._with_layout("inference")
        return draft if draft.review.overflowing("train") else draft.with_enough_accumulation()

    def solved(self, keeps_count: bool = False) -> "Draft | None":
        """None unless every mode is then sound."""
        draft = self.improved(keeps_count)
        return draft if draft.review.is_sound else None

    def ipus_that_would_do(self, mode: Mode) -> int | None:
        """For one replica, if there were as many as the largest machine has."""
        roomy = replace(self.review, pipeline=replace(self.review.pipeline, available=None), devices=None)
        layout = Draft(roomy)._solved_layout(mode, False, LARGEST_MACHINE)
        return len(layout.layers) if layout else None
