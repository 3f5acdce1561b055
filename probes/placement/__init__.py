"""Models that are spread over several devices: pipelines of IPUs, and GPUs that share a model's state."""

from diagnose.probe import Case, Coverage, Placing, Probe

from ..shared import example_of
from . import (
    invalid_config,
    ipu_overflow,
    ipu_summary,
    offload_overflow,
    rank_overflow,
    rank_summary,
    shallow_accumulation,
)

_RULES = (invalid_config, ipu_overflow, shallow_accumulation, rank_overflow, offload_overflow)


def _coverage(case: Case) -> Coverage:
    if case.outline:
        return ipu_summary.coverage(case, case.outline)
    if case.program.job.is_for_ipus:
        return Coverage("skipped", "the job is written for IPUs, and --device names something else")
    return rank_summary.coverage(case)


PROBE = Probe(
    "placement",
    [module.RULE for module in _RULES],
    _coverage,
    example_of(__name__),
    placing=Placing(ipu_summary.summarise, rank_summary.summarise),
)
