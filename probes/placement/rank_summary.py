"""The figures and the status of a job on GPUs."""

from diagnose.probe import Case, Coverage
from diagnose.records.result import RankMemory
from diagnose.records.sizes import format_size

from .. import device_memory
from .spreads import spread_of


def summarise(case: Case) -> RankMemory | None:
    """For a job on one device, only once it has outgrown that."""
    spread = spread_of(case)
    if spread is None or not (spread.is_distributed or (spread.overflows and spread.load.cause == "model")):
        return None
    sharding = spread.ranks.sharding
    if not (spread.load.section.complete or spread.overflows):
        return None
    return RankMemory(
        devices=spread.count,
        sharding=str(sharding),
        basis="traced" if sharding.is_traced else "extrapolated",
        per_rank_bytes=spread.load.peak.allocated,
        offloaded_bytes=spread.host_bytes(sharding),
        suggestion=spread.suggestion if spread.overflows else None,
    )


def coverage(case: Case) -> Coverage:
    trace, spread, memory = case.trace, spread_of(case), summarise(case)
    if trace is None or trace.target.count is None:
        if trace and {"`deepspeed`", "`fsdp`"} & set(trace.unmodelled):
            return Coverage("skipped", "the job shards its model. Give the number of GPUs with --devices")
        return Coverage("not_applicable", "the job runs on one device")
    traced = device_memory.PROBE.coverage(case)
    if traced.status == "inconclusive" and (crash := trace.evidence.crash) and not case.evidence.stop:
        return Coverage("inconclusive", f"the trace of one rank stops with {crash.headline}")
    if traced.status != "passed":
        return traced
    if spread is None and trace.target.count > 1:
        return Coverage(
            "inconclusive",
            "no model of the job is given to DistributedDataParallel, accelerate or a trainer",
        )
    if spread is None or memory is None or not spread.is_distributed:
        return Coverage("not_applicable", "the job runs on one device")
    need = f"{spread.load.section.kind} on {spread} needs {format_size(memory.per_rank_bytes)} on each ({memory.basis})"
    in_ram = [f"offload takes {format_size(memory.offloaded_bytes)} of RAM"] * bool(memory.offloaded_bytes)
    return Coverage("passed", details=[need, *in_ram])
