"""What a job's models take of one machine's RAM, in each stretch of the job."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

from diagnose.memory.device.forecast import Peak, forecast_of
from diagnose.memory.device.shape import Shape
from diagnose.memory.device.trace import Category, Group, Trace
from diagnose.memory.host.record import Stretch, Study
from diagnose.memory.sharding import offloaded
from diagnose.records.sizes import GIB, MIB

Phase = Literal["loading", "on the CPU", "on the device", "saving"]

WEIGHTS, STEP, ON_DEVICE, OFFLOADED = "weights", "step", "on device", "offloaded"
GAPS, IN_WORKERS = "heap gaps", "in workers"
_NAMES: dict[Category, str] = {"gradients": "gradients", "optimizer": "optimizer", "logits": "logits"}
_COUNTED_ELSEWHERE = ("weights", "kept", "predictions")
_PASSING = ("activations", "logits", "weight_copies", "cache")
_KEPT_TURNS = 2  # A trace holds what so many turns of a loop keep, besides the category for the rest.
_WEIGHTS_ERROR, _ERROR = 0.03, 0.15
_ON_THE_HEAP = 32 * MIB  # glibc maps each larger block on its own, and gives it back when it is freed.
_GAPS = 0.5  # Of the activations on the heap, as real runs leave them (docs/measurements.md).
# What CUDA takes in each process cannot be measured without it, so this much is kept free for it.
_DRIVER, _DRIVER_SHARE = GIB, 0.1


@dataclass(frozen=True, eq=False)
class Share:
    """The models' bytes in RAM at a stretch's worst moment."""

    phase: Phase
    sizes: dict[str, int]
    traced: Peak | None = None
    allowance: int = 0  # For what may come on top.

    @property
    def total(self) -> int:
        return sum(self.sizes.values())

    @property
    def error(self) -> float:
        """The weights are known to the byte. What lies around the rest depends on the allocator."""
        weights = self.sizes.get(WEIGHTS, 0)
        return _WEIGHTS_ERROR * weights + _ERROR * (self.total - weights)


def _places(peak: Peak, stretches: Sequence[Stretch]) -> list[Stretch]:
    """The stretches that a section of the trace may lie in. A statement begins on or before the line of its call."""
    site, running = peak.section.site, [each for each in stretches if each.model.runs]
    lines = {
        each.key: each.site.line
        for each in running
        if site and each.site and each.site.file == site.file and each.site.line <= site.line
    }
    nearest = sorted(set(lines.values()))[-2:]
    return [each for each in running if lines.get(each.key) in nearest] or running


def _on_cpu(stretches: Sequence[Stretch]) -> Iterator[str]:
    """Those that run a model on the CPU, and those that go on with its results before more weights are loaded."""
    weights = None
    for each in stretches:
        goes_on = weights is not None and each.model.weights + each.model.mapped <= weights and not each.model.runs
        weights = each.model.weights + each.model.mapped if each.model.runs_on_cpu or goes_on else None
        if weights is not None:
            yield each.key


def _gaps(trace: Trace, peak: Peak) -> int:
    """The heap does not shrink, so the gaps of earlier sections count too."""
    columns = trace.allocations
    sizes = [
        size if size < _ON_THE_HEAP and category in _PASSING and 0 < section <= peak.number else 0
        for size, category, section in zip(columns.size, columns.category, columns.section, strict=True)
    ]
    return int(_GAPS * max(accumulate(sizes[event] if event > 0 else -sizes[-event] for event in trace.events)))


def _step_on_cpu(trace: Trace, peak: Peak) -> Counter[str]:
    """What the job made before it ran a model is its data, which is measured."""

    def is_counted(group: Group) -> float:
        is_data = group.category == "activations" and trace.sections[group.section].kind == "loading"
        return not is_data and group.category not in _COUNTED_ELSEWHERE

    total = forecast_of(trace).estimate(peak, peak.section.shape or Shape(1), [is_counted])
    total -= _KEPT_TURNS * peak.section.kept.per_turn if peak.section.kept else 0
    sizes = Counter({name: peak.categories[category] for category, name in _NAMES.items()})
    return sizes + Counter({"activations": max(total - sizes.total(), 0), GAPS: _gaps(trace, peak)})


class Models:
    def __init__(self, study: Study, stretches: Sequence[Stretch]) -> None:
        self._study, self._trace = study, study.trace
        self._on_cpu = set(_on_cpu(stretches))
        self._peaks: dict[str, Peak] = {}
        peaks = forecast_of(self._trace).peaks if self._trace else []
        for peak in sorted(peaks, key=lambda each: each.allocated):
            places = _places(peak, stretches) if peak.section.batch_starts else []
            trains = peak.section.kind == "training"
            alike = [each for each in places if each.model.trains == trains] or places
            self._peaks |= {each.key: peak for each in alike[-1:]}

    def share(self, stretch: Stretch) -> Share:
        return max(self._moments(stretch), key=lambda each: each.total)

    @property
    def loaded_copies(self) -> int:
        """How many copies of the weights are in RAM. A sharding that is set up before they load saves some."""
        sharding = self._trace.ranks.sharding if self._trace and self._trace.ranks else None
        checkpoints = self._study.runs[0].checkpoints
        if sharding and sharding.loads_leanly and checkpoints and all(each.follows_setup for each in checkpoints):
            return 0 if sharding.method == "zero" else 1
        return self._study.processes

    def _moments(self, stretch: Stretch) -> Iterator[Share]:
        use, peak, processes = stretch.model, self._peaks.get(stretch.key), self._study.processes
        weights = {WEIGHTS: use.weights * self.loaded_copies}
        if stretch.key in self._on_cpu:
            trace = self._trace if self._trace and self._trace.target.kind == "cpu" else None
            step = _step_on_cpu(trace, peak) if trace and peak else Counter({STEP: use.results})
            step[IN_WORKERS] = use.in_workers
            # A loop's first turn spreads over several stretches, all of which hold a part of the traced step.
            traced = (
                (peak or max(self._peaks.values(), key=lambda each: each.allocated, default=None)) if trace else None
            )
            yield Share("on the CPU", weights | {name: size * processes for name, size in step.items()}, traced)
        else:
            yield Share("loading", weights | {"other tensors": use.results * processes})
        if use.beside_device is not None or use.saving:
            yield from self._with_device(stretch, peak)

    def _with_device(self, stretch: Stretch, peak: Peak | None) -> Iterator[Share]:
        use, trace, study = stretch.model, self._trace, self._study
        in_ram = use.weights + use.results if use.beside_device is None else use.beside_device
        sizes, is_mac = {WEIGHTS: in_ram * study.processes}, trace is not None and trace.target.kind == "mps"
        if trace and trace.ranks and use.trains:
            ranks = trace.ranks
            sizes[OFFLOADED] = offloaded(ranks.sharding, ranks.counts, trace.target.count or 1, ranks.machines)
        allowance = 0 if is_mac else int(min(_DRIVER * study.processes, _DRIVER_SHARE * study.ram))
        if trace and peak and any("offload" in each for each in trace.unmodelled):
            allowance += peak.allocated * study.processes
        allowance += trace.offloaded_activations * study.processes if trace else 0
        yield Share("on the device", sizes | {ON_DEVICE: peak.allocated if peak and is_mac else 0}, peak, allowance)
        highest = forecast_of(trace).highest if trace and is_mac else None
        sizes[ON_DEVICE] = highest.categories["weights"] + highest.categories["optimizer"] if highest else 0
        yield Share("saving", sizes | {"copy to save": use.saving}, None, allowance)
