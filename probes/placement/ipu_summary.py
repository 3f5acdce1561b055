"""The figures and the status of a job on IPUs."""

from collections.abc import Iterator

from diagnose.memory.ipu.families import family_of
from diagnose.memory.ipu.fields import MODES, named, slicing_fields
from diagnose.memory.ipu.records import Mode, Outline
from diagnose.memory.ipu.review import Review
from diagnose.probe import Case, Coverage
from diagnose.records.evidence import Stop
from diagnose.records.result import IpuMemory, IpuProgram

from ..wording import counted, listed
from .reviews import MODE_NAMES, Placed, placed


def _program(review: Review, mode: Mode) -> IpuProgram | None:
    program = review.sized(mode)
    if program is None:
        return None
    workload, sizing, overflowing = program.workload, program.sizing, review.overflowing(mode)
    has_target = review.pipeline.anatomy.has_decoder or workload.generates
    return IpuProgram(
        per_ipu_bytes=sizing.totals,
        overflowing=overflowing,
        marginal=[ipu for ipu in sizing.above(review.chip.marginal_from) if ipu not in overflowing],
        breakdowns=[{name: size for name, size in each.items() if size} for each in sizing.breakdowns],
        layers_per_ipu=list(program.layout.layers),
        shape=[workload.rows, workload.length or 0, *([workload.target] if has_target and workload.target else [])],
        generates=workload.generates,
        replicas=review.values[named(mode, "replication_factor")],
    )


def _ignored_fields(review: Review) -> Iterator[str]:
    slicing = family_of(review.pipeline.anatomy).slicing
    read = {"training factor": ["embedding_serialization_factor"], "none": []}.get(slicing)
    for name in (name for mode in MODES for pair in slicing_fields(mode) for name in pair):
        is_read = name in read if read is not None else slicing == "split lists" or "projection" in name
        if not is_read and review.values[name] not in (None, 1):
            yield f"`{name}`"


def _assumptions(case: Case, each: Placed) -> Iterator[str]:
    review, job = each.review, case.program.job
    yield from review.pipeline.assumptions
    if (program := review.sized("train")) and not review.pipeline.accumulation_known and program.sizing.stages > 1:
        yield f"the trainer sets `gradient_accumulation_steps` to {program.sizing.least_accumulation} or more"
    if ignored := list(_ignored_fields(review)):
        yield f"no effect of {', '.join(ignored)}, which this model does not read"
    if job.overrides.options and not job.is_generated:
        yield f"{', '.join(job.overrides.options)} in the place of the job's own"
    stops = case.outline.passed_over if case.outline else []
    if sites := list(dict.fromkeys(job.describe(stop.site) for stop in stops if stop.site)):
        places = [site.removeprefix(f"{job.name}, ").partition(", line ")[0] for site in sites]
        yield f"no change to the model from the statements that failed, at {listed(places, 6)}"


def _peak(each: Placed) -> int:
    return max((program.peak for mode in MODES if (program := each.review.sized(mode))), default=0)


def summarise(case: Case) -> IpuMemory | None:
    """The figures of the model that comes closest to the limit."""
    each = max(placed(case), key=_peak, default=None)
    if each is None:
        return None
    review, anatomy = each.review, each.review.pipeline.anatomy
    return IpuMemory(
        train=_program(review, "train"),
        inference=_program(review, "inference"),
        limit_bytes=review.chip.capacity,
        marginal_from_bytes=review.chip.marginal_from,
        model=anatomy.class_name,
        parameters=anatomy.parameters,
        placement="generic" if family_of(anatomy).generic else "optimum-graphcore",
        proposed_config=each.proposed_config,
        assumptions=list(_assumptions(case, each)),
    )


def _described(case: Case, stop: Stop) -> str:
    job = case.program.job
    where = f"at {job.describe(stop.site)}, " if stop.site and not job.is_generated else ""
    return f"{where}the job stops with {stop.headline}" if stop.kind == "exception" else where + stop.message


def _verdicts(each: Placed) -> Iterator[str]:
    for mode in MODES:
        program = _program(each.review, mode)
        if program and not program.overflowing:
            count, marginal = len(program.per_ipu_bytes), ", ".join(map(str, program.marginal))
            margin = f", with IPU {marginal} in the marginal band" * bool(marginal)
            yield f"{MODE_NAMES[mode]} fits on {counted(count, 'IPU')}{margin} (estimated)"


def coverage(case: Case, outline: Outline) -> Coverage:
    details = list(dict.fromkeys(verdict for each in placed(case) for verdict in _verdicts(each)))
    workloads = [workload for pipeline in outline.pipelines for workload in pipeline.workloads]
    stops = [*outline.unsized, outline.stop, *([] if workloads else outline.passed_over)]
    if stop := next(filter(None, stops), None):
        return Coverage("inconclusive", _described(case, stop), details)
    if not workloads:
        return Coverage("inconclusive", "the job ended without running a model. Its arguments go after `--`")
    if not all(each.length for each in workloads):
        return Coverage("inconclusive", "the length of the inputs is not known. Give it with --seq-len", details)
    if any(not (each.has_config or each.review.is_sound) for each in placed(case)):
        return Coverage("inconclusive", "no layout that fits was found", details)
    return Coverage("passed", details=details)
