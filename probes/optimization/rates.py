"""Measures the curve of a learning rate."""

import itertools

from diagnose.records.optimization import Rates

_NEGLIGIBLE = 1e-4  # Of the highest rate.


def idle_share(rates: Rates) -> float:
    """Of the run, in which the rate is as good as zero. A warmup's first step does not count."""
    peak = max(rates.values)
    after_peak = rates.values[rates.values.index(peak) :]
    return sum(value <= peak * _NEGLIGIBLE for value in after_peak) / len(rates.values)


def warmup_share(rates: Rates) -> float:
    """Of the run, in which the rate is still rising to the one that the optimizer was given."""
    values = rates.values
    rising = [*values[: values.index(max(values)) + 1]]
    is_warmup = all(a <= b for a, b in itertools.pairwise(rising)) and values[0] <= max(values) / 2
    if not is_warmup or not 0 < max(values) <= rates.nominal * 1.001:  # Beyond that, it is a search for a good rate.
        return 0
    return 1 if len(rising) == len(values) and values[-1] < 0.99 * rates.nominal else (len(rising) - 1) / len(values)
