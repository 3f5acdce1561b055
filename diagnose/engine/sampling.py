"""Decides which samples a job is measured on: larger ones while the answer is in doubt and they are cheap."""

import ast
from collections.abc import Callable, Sequence
from dataclasses import replace

from diagnose.inputs.dialects.recipe import recipe_of
from diagnose.jobs.job import Job
from diagnose.jobs.launcher import launch_of
from diagnose.jobs.libraries import is_installed
from diagnose.jobs.program import Program
from diagnose.memory.device.target import Target
from diagnose.memory.host.bounds import Constant, large_constants
from diagnose.memory.host.forecast import DATA, Forecast, Part
from diagnose.memory.host.keepers import is_bounded, loop_at
from diagnose.memory.host.machine import Machine
from diagnose.memory.host.record import HOST_DATA, Bound, SampledRun, Sampling, Study
from diagnose.records.evidence import Evidence, Site
from diagnose.records.result import LimitSource
from diagnose.records.sizes import MIB

Measure = Callable[[Job, Sequence[Sampling]], list[SampledRun]]

_STEP = 4
_MOST_STEPS = 3  # From 1 MiB to 64, and once more for growth that is levelling off.
_CLEAR_RISE = 96 * MIB
_CHUNK_RISE = 24 * MIB  # Less may be a reader's chunk filling up, and is worth a wait before it is reported.
_SECONDS, _DECISIVE_SECONDS = 8.0, 40.0  # Of processor time, beyond that of the run before.
_MATTERS = 0.1  # Of the peak.
_ATTRIBUTED_BYTES, _ATTRIBUTED_SECONDS = 16 * MIB, 6.0
_COVERED = 0.5
_DECISIVE_PASS_SECONDS = 15.0
_MOST_CONSTANTS = 4
_GPUS_IN_A_MACHINE = 8
_CUT_TO = 1 / 3  # Of the sample's rows, when a constant is tried.


def _has_own_data(job: Job) -> bool:
    return not (job.recipe and job.recipe.left_out(HOST_DATA, Evidence()))


def first_sampling(job: Job, target: Target | None, machine: Machine, may_skip_layers: bool) -> Sampling | None:
    """None for a config that has only its model to show, and no known RAM to compare that with."""
    if (
        machine.source == "this machine"
        and not _has_own_data(job)
        and not (target and (target.kind == "cpu" or target.is_here))
    ):
        return None
    recipe = recipe_of(job)
    is_placed = recipe is not None and recipe.dialect.LOADS_ONTO_GPU
    return Sampling(
        machine.ram, shallow=may_skip_layers, loads_onto_gpu=is_placed and (target is None or target.kind == "cuda")
    )


def _processes(job: Job, target: Target | None) -> int:
    """The ranks of one machine."""
    if target is None or target.kind == "ipu" or not target.count:
        return 1
    launch = launch_of(job)
    return min(target.count // (launch.machines if launch else 1), _GPUS_IN_A_MACHINE)


def _may_lack_rows(sampled: Evidence) -> bool:
    """A job that stops otherwise after its model has run lacks only that model's results."""
    stop = sampled.stop
    if stop is None or stop.kind not in ("exception", "doubtful"):
        return False
    return not stop.after_model_ran or stop.error_type.endswith(("KeyError", "IndexError"))


def _main_guard(program: Program) -> Site | None:
    entry = program.job.entry
    tests = (each for each in entry.tree.body if isinstance(each, ast.If))
    guards = (each for each in tests if any(getattr(name, "id", "") == "__name__" for name in ast.walk(each.test)))
    return next(map(program.site, guards), None)


class Sampler:
    def __init__(self, program: Program, measure: Measure, progress: Callable[[str], None]) -> None:
        self._program, self._job, self._measure, self._progress = program, program.job, measure, progress

    def study(
        self, first: SampledRun, twin: Evidence, source: LimitSource = "given", target: Target | None = None
    ) -> Study:
        """`first` is the run that found the job's data."""
        if first.sampling.shallow and first.evidence.crash and not twin.crash:  # The job may name a layer.
            first = self._measure(self._job, [replace(first.sampling, shallow=False)])[0]
        if any(each.is_table for each in first.sources) and _may_lack_rows(first.evidence):
            first = self._measure(self._job, [replace(first.sampling, cuts_tables=False)])[0]  # Rows were looked up.
        study = Study(
            first.sampling.ram, [first], source=source, target=target, processes=_processes(self._job, target)
        )
        study.main_guard = _main_guard(self._program)
        if first.main_source and _has_own_data(self._job):
            self._grow(study, twin)
        for repetition in (each for run in study.runs for each in run.repetitions):
            loop = loop_at(self._program, repetition.site) if repetition.kind != "order" else None
            if loop and is_bounded(self._program, loop, repetition.keeps_graph):
                repetition.turns, repetition.most_turns, repetition.is_bounded = None, None, True
        if first.main_source and Forecast(study).peak("estimate") > study.ram:
            self._try_constants(study)
        if first.main_source and DATA in Forecast(study).causes and is_installed("memray"):
            self._attribute(study)
        return study

    def _grow(self, study: Study, twin: Evidence) -> None:
        first = study.runs[0]
        self._progress("measuring RAM on larger samples of the data")
        shares = [first.share * _STEP]
        if not first.is_even:
            share = 1 / sum(1 / source.share for source in first.sources)
            shares = [share, share * _STEP]
        study.runs += self._measure(
            self._job, [replace(study.runs[0].sampling, share=min(each, 1.0)) for each in shares]
        )
        while following := self._next(study, twin):
            study.runs += self._measure(self._job, [following])

    def _next(self, study: Study, twin: Evidence) -> Sampling | None:
        forecast = Forecast(study)
        runs, last = forecast.runs, study.runs[-1]
        stop = last.evidence.stop
        if last.share >= 1 or len(runs) > _MOST_STEPS + 1 or (stop and stop.kind in ("timeout", "memory", "signal")):
            return None
        larger = replace(study.runs[0].sampling, share=min(last.share * _STEP, 1.0))
        needs_more_rows = all(run.evidence.crash for run in runs) and not twin.crash
        if len(runs) <= _MOST_STEPS and (needs_more_rows or last.share < runs[0].share * 2):
            return larger if _extra_seconds(runs, None) < _DECISIVE_SECONDS else None
        order = [stretch.key for stretch in last.stretches]
        doubted = [part for part in forecast.parts if part.run is last and _is_in_doubt(part, forecast, len(runs))]
        for part in sorted(doubted, key=lambda part: -order.index(part.stretch.key)):
            decides = forecast.peak("estimate") > study.ram and not _fails_anyway(forecast)
            patience = _DECISIVE_SECONDS if decides and part.trend.shape != "flat" else _SECONDS
            # A pass that ran out of time gains nothing from a larger sample, unless it also gets more time.
            had = last.sampling.pass_seconds
            seconds = _DECISIVE_PASS_SECONDS if decides and part.stretch.is_pass else had
            if _extra_seconds(runs, part.stretch.key) < patience and (part.stretch.covered > _COVERED or seconds > had):
                return replace(larger, until=part.stretch.key, pass_seconds=seconds)
        return None

    def _try_constants(self, study: Study) -> None:
        """Growth that falls when a constant is lowered ends where the data reaches that constant."""
        forecast = Forecast(study)
        growing = [part for part in forecast.parts if part.trend.slope > _MATTERS * study.ram]
        run = min((part.run for part in growing), key=lambda run: run.share, default=None)
        if run is None or run.main_source is None:
            return
        rows = run.main_source.rows * min(part.stretch.covered for part in growing)
        for constant in large_constants(self._program, above=rows / 2)[:_MOST_CONSTANTS]:
            self._progress(f"trying whether {constant.value:,} limits the growth")
            lowered = self._measure(constant.changed_to(max(int(rows * _CUT_TO), 1)), [run.sampling])[0]
            study.bounds += _bounds(constant, growing, run, lowered)
            if Forecast(study).peak("estimate") <= study.ram:
                return

    def _attribute(self, study: Study) -> None:
        forecast = Forecast(study)
        at_peak = forecast.at_peak(without=forecast.besides_data)
        growing = [
            part
            for part in at_peak
            if part.kind != "workers" and part.trend.growth > _MATTERS * at_peak[0].trend.growth
        ]
        if not growing:
            return
        self._progress("finding the lines that allocate it")
        order = [part.key for part in forecast.parts]
        keys = sorted((part.key for part in growing), key=order.index)
        share = min(_ATTRIBUTED_BYTES / sum(part.trend.slope for part in growing), growing[0].run.share)
        followed = replace(study.runs[0].sampling, attribute_from=keys[0], until=keys[-1])
        stretches = growing[0].run.stretches
        names = [each.key for each in stretches]
        between = stretches[names.index(keys[0]) : names.index(keys[-1]) + 1] if set(keys) <= set(names) else None
        followed = replace(followed, tells_mappings=between is None or any(each.maps_files for each in between))
        share = max(share, forecast.runs[0].share / _STEP)
        both = [replace(followed, share=share / each, pass_seconds=_ATTRIBUTED_SECONDS / each) for each in (_STEP, 1)]
        study.attributions = self._measure(self._job, both)


def _is_in_doubt(part: Part, forecast: Forecast, runs: int) -> bool:
    trend, ram = part.trend, forecast.study.ram
    if part.repetition or part.share or (runs > _MOST_STEPS and trend.shape != "unsure"):
        return False
    if part.kind == "rise" and part.stretch.is_soon_full:
        return False
    if trend.shape == "flat":  # Too little to tell from noise may still be too much.
        return forecast.peak() <= ram < forecast.peak() + trend.high - trend.estimate
    matters = trend.estimate - trend.measured > _MATTERS * forecast.peak("estimate")
    return matters and (trend.shape == "unsure" or trend.rise < _CLEAR_RISE)


def _fails_anyway(forecast: Forecast) -> bool:
    faint = [part.key for part in forecast.parts if not part.repetition and abs(part.trend.rise) < _CHUNK_RISE]
    clear = {part.key for part in forecast.parts if abs(part.trend.rise) >= _CHUNK_RISE}
    was_repeated = len(forecast.runs) > 2
    return forecast.peak(without=() if was_repeated else set(faint) - clear) > forecast.study.ram


def _extra_seconds(runs: Sequence[SampledRun], until: str | None) -> float:
    def seconds(run: SampledRun) -> float:
        keys = [stretch.key for stretch in run.stretches]
        wanted = run.stretches[: keys.index(until) + 1] if until in keys else run.stretches
        return sum(stretch.seconds for stretch in wanted if not stretch.is_pass)  # A pass has a limit of its own.

    return _STEP * (seconds(runs[-1]) - (seconds(runs[-2]) if len(runs) > 1 else 0))


def _bounds(constant: Constant, growing: list[Part], run: SampledRun, lowered: SampledRun) -> list[Bound]:
    def sizes(each: SampledRun) -> dict[tuple[str, str], float]:
        return {(part.kind, part.key): part.trend.measured for part in Forecast(Study(0, [each])).parts}

    source, before, after = run.main_source, sizes(run), sizes(lowered)
    assert source
    left = {
        part.key: 1 - (before[name] - after[name]) / (part.trend.slope * run.share * part.stretch.covered)
        for part in sorted(growing, key=lambda part: part.trend.slope)
        if (name := (part.kind, part.key)) in before and name in after
    }
    limited = {key: share for key, share in left.items() if share < 2 * _CUT_TO}
    if not limited or lowered.evidence.crash != run.evidence.crash:
        return []
    # A third of the rows leaves a third of the growth. So few bytes leave next to none.
    counts_bytes = source.size and max(limited.values()) < _CUT_TO / 3
    whole = source.size if source.size and counts_bytes else source.rows / source.share
    return [Bound(constant.site, constant.value, constant.value / whole, tuple(limited))]
