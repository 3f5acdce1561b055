"""Adds a trace's work up to the time of an optimizer step and of the whole run, on any GPU with known rates."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from diagnose.memory.device.target import Rates, Target
from diagnose.memory.device.trace import Trace
from diagnose.memory.timing.exchange import sent_bytes
from diagnose.memory.timing.kernels import FITTED, LINK_SHARE, Efficiency, cost_of
from diagnose.memory.timing.saves import written_bytes
from diagnose.memory.timing.work import Course
from diagnose.records.evidence import Evidence
from diagnose.records.result import Time

# The factors between an estimate and each end of its range.
MEASURED_SPREAD = 1.25
_UNMEASURED_SPREAD = 1.6
_HOST_SPREAD = 2.0  # Processors differ that much, and the card does not tell which one feeds it.
_UNMODELLED_GAIN = 2.0  # The most that compiling or fused kernels are taken to save.
_DISK_RATES = (5e9, 5e8, 1e8)  # Bytes a second: of a fast disk, a usual one and a slow one. Assumed.
_SHORTEST_SHARE = 0.1  # Of its length limit, where a generation may end by itself.


@dataclass
class _Sum:
    low: float = 0
    high: float = 0
    parts: dict[str, float] = field(default_factory=lambda: defaultdict(float))

    @property
    def seconds(self) -> float:
        return sum(self.parts.values())

    def add(self, low: float, high: float, parts: dict[str, float], times: float = 1) -> None:
        self.low += low * times
        self.high += high * times
        for name, seconds in parts.items():
            self.parts[name] += seconds * times


def _rounded(seconds: float) -> float:
    return float(f"{seconds:.4g}")


def _largest_first(parts: dict[str, float]) -> dict[str, float]:
    return {name: _rounded(parts[name]) for name in sorted(parts, key=lambda name: -parts[name]) if parts[name] > 0}


def why_untimed(trace: Trace, target: Target | None = None) -> str | None:
    """Why `estimate_time` gives nothing."""
    target = target or trace.target
    if target.kind != "cuda":
        return f"no rates are known for {'a Mac' if target.kind == 'mps' else 'a CPU'}"
    if target.rates is None:
        return f"no rates are known for {target.name}. Name a card with --device, or describe it in pyproject.toml"
    if trace.target.kind != "cuda":
        return "the job was not traced for a GPU"
    if not trace.work.courses:
        return "the trace reached no optimizer step on the GPU"
    if trace.ranks and trace.ranks.sharding.offloads:
        return "offloading moves work to the CPU, whose speed is not known"
    return None


def _exchange(trace: Trace, course: Course, rates: Rates) -> float:
    count = trace.target.count or 1
    if trace.ranks is None or count == 1:
        return 0
    is_quantized = any(model.quantized for model in trace.models)
    return sent_bytes(trace.ranks, count, course.batches_per_step, is_quantized) / (rates.link * LINK_SHARE)


def _why_no_total(trace: Trace) -> str | None:
    evidence = trace.evidence
    if evidence.stop and not all(each.complete for each in trace.sections if each.kind == "training"):
        return "the trace stopped before the training ended"
    if any(course.steps is None for course in trace.work.courses):
        if evidence.made_up_data or evidence.lengths_unknown:
            return "the size of the data is not known"
        return "the training loop has no known length"
    return None


def _left_out(trace: Trace) -> Iterator[str]:
    yield from trace.work.not_counted
    yield from trace.untraced
    yield from (f"the effect of {each}" for each in trace.unmodelled)
    if trace.evidence.precision.is_compiled:
        yield "the effect of `torch.compile`"
    if trace.ranks and trace.ranks.machines > 1:
        yield "the network between machines"
    if trace.evidence.stop:
        yield "what the job does after the trace stopped"


def estimate_time(
    trace: Trace, evidence: Evidence | None = None, target: Target | None = None, reached: Efficiency = FITTED
) -> Time | None:
    """On `target`, by default the traced one. `evidence` is that of a rehearsal with values, which knows the saves.

    The operations stay those that were traced: the number of ranks, and the attention kernel of the traced card.
    """
    target, work = target or trace.target, trace.work
    if why_untimed(trace, target) or (rates := target.rates) is None:
        return None
    has_convolutions = any(kernel.kind == "convolution" for each in work.stretches for kernel in each.kernels)
    spread = MEASURED_SPREAD if rates.is_measured and not has_convolutions else _UNMEASURED_SPREAD
    gain = _UNMODELLED_GAIN if trace.unmodelled or trace.evidence.precision.is_compiled else 1
    steps, total, not_counted = [_Sum() for _ in work.courses], _Sum(), list(_left_out(trace))
    for stretch in work.stretches:
        cost = cost_of(stretch, rates, reached)
        low, high = cost.seconds(1 / spread, 1 / _HOST_SPREAD) / gain, cost.seconds(spread, _HOST_SPREAD)
        low *= _SHORTEST_SHARE if stretch.may_end_early else 1
        if stretch.course is not None:
            steps[stretch.course].add(low, high, cost.parts, stretch.per_step)
        elif stretch.calls is None:
            not_counted.append(f"{stretch.phase} of unknown length")
        else:
            total.add(low, high, {stretch.phase: cost.seconds()}, stretch.calls)
    for course, step in zip(work.courses, steps, strict=True):
        exchange = _exchange(trace, course, rates)  # At best it runs beside the passes.
        step.add(max(exchange / spread - step.low, 0), exchange * spread, {"exchange": exchange})
        total.add(step.low, step.high, {"training": step.seconds}, course.steps or 0)
    course, step = max(zip(work.courses, steps, strict=True), key=lambda pair: (pair[0].steps or 1) * pair[1].seconds)
    time = Time(
        _rounded(step.seconds),
        device=target.name,
        is_card_measured=rates.is_measured,
        step_range_seconds=[_rounded(step.low), _rounded(step.high)],
        steps=course.steps,
        may_end_early=any(each.may_end_early for each in work.courses),
        no_total=_why_no_total(trace),
        step_parts=_largest_first(step.parts),
        assumptions=list(work.assumptions),
        not_counted=list(dict.fromkeys(not_counted)),
    )
    if time.no_total is None:
        _add_saves(time, total, evidence)
        time.total_seconds, time.parts = _rounded(total.seconds), _largest_first(total.parts)
        time.range_seconds = [_rounded(step.low if time.may_end_early else total.low), _rounded(total.high)]
    return time


def _add_saves(time: Time, total: _Sum, evidence: Evidence | None) -> None:
    written, is_whole = written_bytes(evidence) if evidence else (0, False)
    fast, usual, slow = (written / rate for rate in _DISK_RATES)
    total.add(fast, slow, {"saves": usual})
    if usual > 0.01 * total.seconds:
        time.assumptions.append(f"the disk takes {_DISK_RATES[1] / 1e6:.0f} MB a second")
    if not is_whole:
        time.not_counted.append("saves of unknown size or number")
