"""The `benchmark_memory` fixture."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import pytest

from diagnose.plugin.usage import largest, measured
from diagnose.records.errors import UsageError
from diagnose.records.sizes import MIB, format_size

T = TypeVar("T")

KEY = "peak_memory_bytes"
_NOISE = 2 * MIB  # Python takes memory a MiB at a time.
_SUMMARY = pytest.StashKey["_Summary"]()


class MemoryBenchmark:
    def __init__(self, request: pytest.FixtureRequest) -> None:
        config = request.config
        self._session: Any = getattr(config, "_benchmarksession", None)
        if self._session is None:
            pytest.fail("benchmark_memory needs pytest-benchmark. Run: pip install pytest-benchmark", pytrace=False)
        self._tolerance = _tolerance(config.option.diagnose_memory_tolerance)
        self._benchmark = request.getfixturevalue("benchmark")
        if _SUMMARY not in config.stash:
            config.pluginmanager.register(config.stash.setdefault(_SUMMARY, _Summary()))
        self._rows = config.stash[_SUMMARY].rows

    def __call__(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        """Memory is measured in one more call, after the timed ones, so that neither disturbs the other."""
        __tracebackhide__ = True
        value: T = self._benchmark(function, *args, **kwargs)
        if self._benchmark.disabled:
            return value
        try:
            with measured() as usage:
                function(*args, **kwargs)
        except UsageError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        self._benchmark.extra_info[KEY] = peak = usage.peak_bytes
        saved, run = self._saved()
        self._rows.append((self._benchmark.name, peak, saved))
        if saved is not None and peak > saved + max(saved * self._tolerance / 100, _NOISE):
            pytest.fail(
                f"Peak memory rose to {format_size(peak)} (measured), from {format_size(saved)} in {run}. "
                f"The tolerance is {self._tolerance:g}%.\n\n{largest(usage.contributors)}",
                pytrace=False,
            )
        return value

    def _saved(self) -> tuple[int | None, str]:
        """The lowest peak among the runs that are compared with."""
        if self._session.compare and not self._session.compared_mapping:
            pytest.fail("--benchmark-compare found no saved run. Make one with --benchmark-save NAME.", pytrace=False)
        peaks = [
            (peak, str(path))
            for path, benchmarks in (self._session.compared_mapping or {}).items()
            if isinstance(peak := benchmarks.get(self._benchmark.fullname, {}).get("extra_info", {}).get(KEY), int)
        ]
        return min(peaks) if peaks else (None, "")


def _tolerance(text: str) -> float:
    try:
        percent = float(text.removesuffix("%"))
    except ValueError:
        percent = math.nan
    if not percent >= 0:
        pytest.fail(f"--diagnose-memory-tolerance takes a percentage, such as 10, and got {text!r}.", pytrace=False)
    return percent


class _Summary:
    def __init__(self) -> None:
        self.rows: list[tuple[str, int, int | None]] = []

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self.rows:
            terminalreporter.write_sep("-", "peak memory (measured)")
        for name, peak, saved in self.rows:
            before = "" if saved is None else f" (saved: {format_size(saved)})"
            terminalreporter.write_line(f"{format_size(peak):>10}  {name}{before}")
