"""A traced job against its ranks' memory, and the shardings that would fit."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from diagnose.memory.device.trace import Group, Trace
from diagnose.memory.sharding import estimated_states, offloaded
from diagnose.probe import Case
from diagnose.records.result import Suggestion
from diagnose.records.sharding import Ranks, Sharding

from ..device_memory.loads import ROOM_TO_AIM_FOR, Load, loads

_STATE = ("weights", "weight_copies", "gradients", "optimizer", "workspace", "engine")
_COUNTS = (*range(2, 8), *range(8, 129, 8))  # Beyond one machine, GPUs come in eights.
_SHARDING_HELPS = ("model", "batch", "long rows")


def _not_state(group: Group) -> float:
    return group.category not in _STATE


def _ladder(now: Sharding) -> Iterator[Sharding]:
    """The present sharding and the heavier ones of its kind, lightest first."""
    yield now
    if now.divides_layers:
        return
    if now.method == "zero":
        yield from (replace(now, stage=stage) for stage in range(now.stage + 1, 4))
        yield from (replace(now, stage=stage, offloads_optimizer=True) for stage in range(max(now.stage, 2), 4))
        yield replace(now, stage=3, offloads_optimizer=True, offloads_weights=True)
    else:
        policy = now.wrap_policy if now.wrap_policy != "NO_WRAP" else "TRANSFORMER_BASED_WRAP"
        fsdp = replace(now, method="fsdp2" if now.method == "ddp" else now.method, wrap_policy=policy)
        yield from (replace(fsdp, stage=stage) for stage in range(max(now.stage, 2), 4))
        yield replace(fsdp, stage=3, offloads_optimizer=True, offloads_weights=True)


@dataclass(frozen=True)
class Spread:
    trace: Trace
    ranks: Ranks
    load: Load  # Its training, or else whatever needs the most.
    ram: int
    _activations: dict[int, int] = field(default_factory=dict)  # By the rows of a batch.

    @property
    def count(self) -> int:
        return self.trace.target.count or 1

    @property
    def is_distributed(self) -> bool:
        return self.count > 1 or self.ranks.sharding.method != "ddp"

    @property
    def overflows(self) -> bool:
        """Where something that is not modelled may save the job, nothing is claimed."""
        return self.load.cause in _SHARDING_HELPS and not self.trace.unmodelled

    def __str__(self) -> str:
        return f"{self.devices(self.count)} under {self.ranks.sharding}"

    def devices(self, count: int) -> str:
        return f"{count} x {self.trace.target.name.removeprefix('a ')}"

    def need(self, sharding: Sharding, count: int, rows: int | None = None) -> int:
        """The bytes that each rank needs, extrapolated from this trace's activations."""
        load, ranks = self.load, self.ranks
        accumulates = load.section.trainer and load.section.trainer.arguments.get("gradient_accumulation_steps", 1) > 1
        counts = ranks.counts if load.section.kind == "training" else replace(ranks.counts, trainable=0)
        shards = count // ranks.machines if sharding.within_machine else count
        states = estimated_states(sharding, counts, max(shards, 1), ranks.is_mixed, bool(accumulates))
        rows = rows or load.shape.rows
        if rows not in self._activations:
            self._activations[rows] = load.estimate(load.shape._replace(rows=rows), _not_state)
        return states + self._activations[rows]

    def _heavier(self) -> list[Sharding]:
        has_ram = (each for each in _ladder(self.ranks.sharding) if self.host_bytes(each) <= self.ram)
        return [each for each in dict.fromkeys(has_ram) if each != self.ranks.sharding]

    def host_bytes(self, sharding: Sharding) -> int:
        return offloaded(sharding, self.ranks.counts, self.count, self.ranks.machines)

    def worth_tracing(self) -> list[Sharding]:
        """The heavier shardings that should fit on the devices that the job has."""
        return [each for each in self._heavier() if self.need(each, self.count) <= self.load.room]

    @cached_property
    def suggestion(self) -> Suggestion | None:
        """The fewest devices, and on those the lightest sharding. A smaller batch is the last resort."""
        now = self.ranks.sharding
        for rows in dict.fromkeys((self.load.shape.rows, 1)):
            for count in sorted({self.count, *_COUNTS}):
                for each in [now] * (count > self.count and now.method != "ddp") + list(_ladder(now))[1:]:
                    is_new = each != now or count > self.count
                    need = self.need(each, count, rows)
                    if is_new and each.offloads == now.offloads and need <= self.load.room * ROOM_TO_AIM_FOR:
                        return Suggestion(count, str(each), need, rows)
        return None


def spread_of(case: Case) -> Spread | None:
    trace = case.trace
    ran = [load for load in loads(case) if load.section.counts] if trace and trace.target.kind != "mps" else []
    load = max(ran, key=lambda each: (each.section.kind == "training", each.peak.allocated), default=None)
    if trace is None or load is None or load.section.counts is None:
        return None
    settings = load.section.trainer.arguments if load.section.trainer else {}
    is_mixed = bool(settings.get("bf16") or settings.get("fp16"))
    alone = Ranks(Sharding(), load.section.counts, 1, load.section.site, is_mixed=is_mixed)
    return Spread(trace, trace.ranks or alone, load, case.ram) if trace.ranks or not trace.target.count else None


def in_words(suggestion: Suggestion, spread: Spread) -> str:
    batch = f" and batches of {suggestion.batch_size}" * (suggestion.batch_size != spread.load.shape.rows)
    devices = spread.devices(suggestion.devices)
    return f"the least that should fit is {devices} under {suggestion.sharding}{batch} (extrapolated)"
