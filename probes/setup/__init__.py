"""What the installed libraries lack or the target refuses: arguments, attributes, imports, kernels and types."""

from diagnose.jobs.libraries import LIBRARIES, is_installed
from diagnose.probe import Case, Coverage, Probe

from ..shared import example_of, why_unfinished
from ..wording import listed
from . import (
    checkpoint_mismatch,
    damaged_cell,
    ignored_attribute,
    misplaced_argument,
    missing_name,
    missing_package,
    mixed_types,
    not_modelled,
    quantized_model,
    refused_argument,
    refused_attention,
    scaled_half_gradients,
    unknown_argument,
    wrong_device,
)
from .objections import has_types, wants_types

_RULES = (
    *(unknown_argument, misplaced_argument, ignored_attribute, missing_name, damaged_cell, not_modelled),
    *(refused_argument, refused_attention, wrong_device, checkpoint_mismatch, quantized_model),
    *(scaled_half_gradients, mixed_types, missing_package),
)


def _coverage(case: Case) -> Coverage:
    job, evidence = case.program.job, case.evidence
    imported = job.imports - job.modules.keys()
    absent = [name for name in LIBRARIES if name in imported and not is_installed(name)]
    if absent and not evidence.finished:
        return Coverage("inconclusive", f"{absent[0]} is not installed. Install diagnose where you train")
    if not (evidence.finished or evidence.stop) or case.outline:
        return Coverage("passed", None if evidence.finished else "source only")
    if reason := why_unfinished(case) or next(iter(evidence.unjudged), None):
        return Coverage("inconclusive", reason)
    if wants_types(evidence) and not has_types(case):
        reason = why_unfinished(case, case.typed.evidence) if case.typed else "the trace did not finish"
        return Coverage("inconclusive", f"the job's half precision was not checked: {reason}")
    packages = [each.setting for each in evidence.absent_packages if not (case.target and case.target.is_here)]
    return Coverage("passed", details=[f"needs {listed(packages, 6)} where it trains"] if packages else [])


PROBE = Probe(
    "setup",
    [module.RULE for module in _RULES],
    _coverage,
    example_of(__name__),
    static=True,
    reads_keras=True,
    wants_types=wants_types,
)
