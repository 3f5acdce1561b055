"""Puts the trends of a job's stretches and loops together into its peak on all of the data."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from diagnose.memory.host.model import Models, Share
from diagnose.memory.host.record import Repetition, SampledRun, Stretch, Study
from diagnose.memory.host.trend import Point, Trend, fit
from diagnose.records.sizes import MIB

Kind = Literal["kept", "rise", "workers", "repetition", "model"]
Figure = Literal["estimate", "low", "high", "firm"]
Measured = tuple[SampledRun, Stretch]

DATA, MODEL = "data", "model"
# Between runs on the same sample. Peaks and workers also vary with the timing of threads.
_NOISE: dict[Kind, float] = {"kept": 1.5 * MIB, "rise": 3.0 * MIB, "workers": 4.0 * MIB}
_NOISY_SHARE = 0.08
_NOISY_GROWTH = 0.4  # A full buffer varies by this much of its size. One that still grows would gain 400%.
_DISTINCT_SHARE = 1.3
_TO_BLAME = 0.05  # Of the RAM. A loop that keeps less is only the last straw.


@dataclass(frozen=True, eq=False)
class Part:
    """`kept` outlasts its stretch, and `rise` is how far above its start the stretch goes."""

    kind: Kind
    stretch: Stretch
    trend: Trend
    run: SampledRun  # The largest that measured it.
    repetition: Repetition | None = None
    share: Share | None = None  # Of all processes. Other parts are those of one.

    @property
    def key(self) -> str:
        return self.repetition.key if self.repetition else self.stretch.key

    @property
    def cause(self) -> str:
        return self.repetition.key if self.repetition else MODEL if self.share else DATA


def _sizes(stretch: Stretch) -> dict[Kind, int]:
    return {"kept": stretch.end - stretch.start, "rise": stretch.peak - stretch.start, "workers": stretch.workers}


def _growing(points: list[Point]) -> list[Point]:
    """A sample cannot be cut below a record or two, so two runs may have had the same."""
    distinct: list[Point] = []
    for point in points:
        if distinct and point[0] < distinct[-1][0] * _DISTINCT_SHARE:
            distinct.pop()
        distinct.append(point)
    return distinct


class Forecast:
    def __init__(self, study: Study, whole: bool = False) -> None:
        """Unless `whole`, a job whose RAM is unknown is judged by one process's data, which may grow without end."""
        self.study = study
        self.processes = study.processes if whole or study.is_ram_known else 1
        self.runs = [run for run in study.runs if run.stretches and run.is_even] or study.runs[:1]
        self.baseline = next((run.stretches[0].start for run in self.runs if run.stretches), 0)
        self._stretches = max((run.stretches for run in reversed(self.runs)), key=len)
        self._peaks: dict[tuple[Figure, frozenset[str]], int] = {}
        self._measured: dict[str, list[Measured]] = {}
        for run in self.runs:
            for stretch in run.stretches:
                self._measured.setdefault(stretch.key, []).append((run, stretch))
        self.parts = [*(part for each in self._stretches for part in self._parts_of(each.key)), *self._repetitions()]
        self.parts += self._models() if whole or study.is_ram_known else []

    def _until(self, key: str) -> float:
        return min((bound.share for bound in self.study.bounds if key in bound.parts), default=1.0)

    def _parts_of(self, key: str) -> Iterator[Part]:
        seen = self._measured[key]
        ended = [(run, each) for run, each in seen if each.end]
        stopped = [(run, each) for run, each in seen[-1:] if not each.end and all(each.peak > e.peak for _, e in ended)]
        for kind in _NOISE:
            if usable := ended + stopped if kind == "rise" else ended:
                trends = [self._trend(kind, usable)]
                if ended and usable != ended:
                    trends += self._without_the_stopped(ended, usable[-1])
                # Beyond one chunk, memory rises in steps, so a line through a larger sample falls short.
                within = [(run, each) for run, each in ended if (each.limit or 0) >= 2]
                if kind == "rise" and 1 < len(within) < len(ended) and within[-1][1].is_soon_full:
                    trends.append(self._trend(kind, within))
                run, last = usable[-1]
                yield Part(kind, last, max(trends, key=lambda trend: trend.firm), run)

    def _without_the_stopped(self, ended: list[Measured], stopped: Measured) -> list[Trend]:
        """A stretch that was stopped shows only how far it got. It does show that it grows with the data."""
        if len(ended) > 1:
            return [self._trend("rise", ended)]
        (run, only), (_, further) = ended[0], stopped
        rise, until = only.peak - only.start, self._until(only.key)
        grows = further.peak - further.start > _DISTINCT_SHARE * rise and only.limit is None
        return [fit([(0, 0), (run.share * only.covered, rise)], _NOISE["rise"], until)] if grows else []

    def _trend(self, kind: Kind, seen: list[Measured]) -> Trend:
        run, last = seen[-1]
        points = _growing([(run.share * each.covered, _sizes(each)[kind]) for run, each in seen])
        in_use = _growing([(run.share * each.covered, each.in_use) for run, each in seen if each.in_use is not None])
        is_limited = last.limit is not None and (kind == "rise" or last.is_pass)
        until = min(self._until(last.key), run.share * last.limit if last.limit and is_limited else 1.0)
        noise = _NOISE[kind] + (0 if kind == "kept" else _NOISY_SHARE * points[0][1])
        noise += _NOISY_GROWTH * abs(points[-2][1] - points[0][1]) if len(points) > 2 else 0
        # One part of a pass cannot tell warming up from growth.
        if last.is_pass and kind == "kept" and len(points) == 1:
            trend = fit([(0, 0), *points], noise, until, [(0, 0), *in_use])
            return replace(trend, shape="unsure", low=trend.measured) if trend.growth > 0 else trend
        trend = fit(points, noise, until, in_use if kind == "kept" else ())
        # A library's chunk is known to fill up, so faint growth that soon ends with it is no noise.
        is_filling = is_limited and last.is_soon_full
        return replace(trend, shape="linear") if is_filling and trend.shape == "unsure" else trend

    def _repetitions(self) -> Iterator[Part]:
        latest = {each.key: (run, each) for run in self.runs for each in run.repetitions}
        stretches = {each.key: each for each in self._stretches}
        for key, (run, last) in latest.items():
            if any(inner.inside == key for _, inner in latest.values()):
                continue  # What it keeps is what the loop inside it keeps.
            outer = latest.get(last.inside or "")
            total = last.per_turn * (last.turns or 0) * last.copies * ((outer[1].turns or 1) if outer else 1)
            extents = [(run.share, e.extent) for run in self.runs for e in run.repetitions if e.key == key and e.extent]
            points = _growing([(share, total * extent / extents[-1][1]) for share, extent in extents]) or [(1.0, 0)]
            trend = fit(points, 0, self._until(key))
            if last.most_turns is not None:  # The limit may itself be worked out from the data's length.
                ends = [(run.share, e.most_turns) for run in self.runs for e in run.repetitions if e.key == key]
                most = fit(_growing([(share, end * last.per_turn) for share, end in ends if end is not None]), 0)
                trend = min(trend, most, key=lambda each: each.firm)
            yield Part("repetition", stretches.get(last.stretch, self._stretches[-1]), trend, run, last)

    def _models(self) -> Iterator[Part]:
        """The models' parts, which do not grow with the data."""
        models = Models(self.study, self._stretches)
        for stretch in self._stretches:
            share = models.share(stretch)
            if size := share.total:
                trend = Trend("flat", size, size, size - share.error, size + share.error + share.allowance)
                yield Part("model", stretch, trend, self.runs[0], share=share)

    def _in_new_interpreters(self, stretch: Stretch, before_main: float, figure: Figure) -> float:
        """Each spawned worker holds the imports, and what the script makes outside its main guard.

        Some versions of the fork server leave that to each worker too.
        """
        if figure == "high":
            return (stretch.spawned + stretch.served + bool(stretch.served)) * (self.baseline + before_main)
        return (stretch.spawned + bool(stretch.served)) * ((self.runs[0].lean_imports or self.baseline) + before_main)

    def _timeline(self, figure: Figure, without: Collection[str]) -> Iterator[tuple[float, list[Part]]]:
        """For each stretch, its peak and its own parts in that."""

        def size(part: Part) -> float:
            if part.cause in without or part.kind in without or (part.key in without and not part.share):
                is_all_growth = part.repetition or part.kind in without
                return 0 if is_all_growth else min(part.trend.measured, part.trend.firm)
            value: float = getattr(part.trend, figure)
            return value

        level, before_main = float(self.baseline), 0.0
        for stretch in self._stretches:
            if stretch.site and stretch.site == self.study.main_guard:
                before_main = level - self.baseline + stretch.model.weights
            own = self._by_stretch.get(stretch.key, [])
            kept = [part for part in own if part.kind == "kept"]
            # What is kept was also part of the rise.
            top = sorted((part for part in own if part.kind in ("rise", "kept")), key=size)[-1:]
            now = top + [part for part in own if part.kind in ("workers", "repetition")]
            process = level + sum(max(size(part), 0) for part in now)
            if "workers" not in without:
                process += self._in_new_interpreters(stretch, before_main, figure)
            if figure == "high" and stretch.limit is not None:  # Each helper holds a batch.
                process += (stretch.helpers - 1) * max(sum(map(size, top)), 0)
            model = [part for part in own if part.share]
            yield process * self.processes + sum(map(size, model)), now + model
            level = max(level + sum(map(size, kept)), self.baseline)

    @cached_property
    def _by_stretch(self) -> dict[str, list[Part]]:
        grouped: dict[str, list[Part]] = {}
        for part in self.parts:
            grouped.setdefault(part.stretch.key, []).append(part)
        return grouped

    def _worst(self, figure: Figure, without: Collection[str]) -> tuple[float, list[Part]]:
        """The highest peak, with what earlier stretches kept and the parts of its own."""
        moments = enumerate(self._timeline(figure, without))
        place, (need, own) = max(moments, key=lambda each: each[1][0], default=(0, (0.0, list[Part]())))
        earlier = (part for each in self._stretches[:place] for part in self._by_stretch.get(each.key, []))
        return need, [part for part in earlier if part.kind == "kept"] + own

    def peak(self, figure: Figure = "firm", without: Collection[str] = ()) -> int:
        """`without` names causes, kinds or stretches that are taken not to grow."""
        if (question := (figure, frozenset(without))) not in self._peaks:
            self._peaks[question] = int(self._worst(figure, without)[0])
        return self._peaks[question]

    def in_new_interpreters(self, without: Collection[str] = ()) -> int:
        """What spawned workers hold at the peak before they get their data."""
        need, parts = self._worst("firm", without)
        workers = next((part for part in parts if part.kind == "workers"), None)
        if workers is None or not (workers.stretch.spawned or workers.stretch.served):
            return 0
        others = next(each for each, same in self._timeline("firm", [*without, "workers"]) if workers in same)
        return int(need - others - max(workers.trend.firm, 0) * self.processes)

    def at_peak(self, without: Collection[str] = ()) -> list[Part]:
        parts = (part for part in self._worst("firm", without)[1] if part.kind not in without)
        return sorted(parts, key=lambda part: -part.trend.firm)

    def with_model(self, without: Collection[str] = ()) -> list[tuple[int, Part]]:
        """The job's need in each stretch that holds a model, with the model's part. The highest comes first."""
        found = [(int(need), part) for need, parts in self._timeline("firm", without) for part in parts if part.share]
        return sorted(found, key=lambda each: -each[0])

    def too_much_with_model(self, without: Collection[str] | None = None) -> list[tuple[int, Part]]:
        """Those of `with_model` in which the model matters, and that may not fit with the other causes cured."""
        ram, without = self.study.ram, set(self.causes) - {MODEL} if without is None else without
        return [
            (need, part)
            for need, part in self.with_model(without)
            if part.trend.firm > ram * _TO_BLAME and need + part.trend.high - part.trend.firm > ram
        ]

    @cached_property
    def causes(self) -> list[str]:
        """What has to stop growing for the job to fit, the worst first."""
        every = {DATA} | {part.cause for part in self.parts}
        alone = {cause: self.peak(without=every - {cause}) for cause in sorted(every)}
        found: list[str] = []
        if self.peak(without=every) > self.study.ram:  # What was measured is too much already.
            alone[DATA] = max(alone[DATA], alone.get(MODEL, 0))
        for cause in sorted(alone, key=lambda cause: (-alone[cause], cause != DATA)):
            if self.peak(without=found) <= self.study.ram or (found and alone[cause] <= self.peak(without=every)):
                break
            # The data's sample may be too large by itself, and then says nothing of the room that is left.
            room = self.study.ram - self.baseline if DATA in found else self.study.ram * _TO_BLAME
            sizes = [part.trend.firm for part in self.parts if part.cause == cause]
            if cause == DATA or (max(sizes) if cause == MODEL else sum(sizes) * self.processes) > room:
                found.append(cause)
        is_close = MODEL not in found and self.peak(without=found) <= self.study.ram and self.too_much_with_model(found)
        return found + [MODEL] * bool(is_close)

    @property
    def besides_data(self) -> list[str]:
        return [MODEL, *(part.cause for part in self.parts if part.repetition)]

    @property
    def basis(self) -> Literal["measured", "extrapolated", "estimated"]:
        """The model's part is never measured, since it has no weights here."""
        model = sum(part.trend.firm for part in self.at_peak() if part.share)
        return (
            "extrapolated" if self.is_extrapolated else "estimated" if model > _TO_BLAME * self.peak() else "measured"
        )

    @property
    def mapped(self) -> int:
        """The weights that a model on the CPU still reads from their files when it takes the most RAM."""
        uses = (part.stretch.model for _, part in self.with_model() if part.stretch.model.runs_on_cpu)
        return next((each.mapped for each in uses), 0)

    @property
    def is_extrapolated(self) -> bool:
        return self.runs[0].share < 1 or any(part.repetition and part.trend.firm > MIB for part in self.parts)

    @cached_property
    def data_bytes(self) -> int | None:
        """Of all that was sampled, as it is stored."""
        sizes = [source.size for source in self.runs[0].sources if source.share < 1]
        return None if None in sizes else sum(filter(None, sizes))
