"""Says whether the curve of a learning rate is known, and measures it."""

import ast
import itertools

from diagnose.jobs.program import string_value
from diagnose.probe import Case
from diagnose.records.optimization import Optimizer, Rates

_NEGLIGIBLE = 1e-4  # Of the highest rate.


def idle_share(rates: Rates) -> float:
    """The share of the run in which the rate is as good as zero. A warmup's first step does not count."""
    peak = max(rates.values)
    after_peak = rates.values[rates.values.index(peak) :]
    return sum(value <= peak * _NEGLIGIBLE for value in after_peak) / len(rates.values)


def warmup_share(rates: Rates) -> float:
    """The share of the run in which the rate is still rising to the one that the optimizer was given."""
    values = rates.values
    rising = values[: values.index(max(values)) + 1]
    is_warmup = all(a <= b for a, b in itertools.pairwise(rising)) and values[0] <= max(values) / 2
    if not is_warmup or not 0 < max(values) <= rates.nominal * 1.001:  # Beyond that, it is a search for a good rate.
        return 0
    return 1 if len(rising) == len(values) and values[-1] < 0.99 * rates.nominal else (len(rising) - 1) / len(values)


def known_rates(case: Case, optimizer: Optimizer) -> Rates | None:
    """The full run's rates, unless the job may set `lr` in `param_groups` at a step that was not rehearsed."""
    stores = (node for node in case.program.nodes(ast.Subscript) if isinstance(node.ctx, ast.Store))
    reads_groups = any("param_groups" in source.text for source in case.program.job.sources.values())
    return None if reads_groups and any(string_value(node.slice) == "lr" for node in stores) else optimizer.rates
