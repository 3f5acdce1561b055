"""The pytest plugin. Every run of pytest loads this file, so the rest is imported only by what uses it.

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from diagnose.api import Diagnose

HOST_MARKER, DEVICE_MARKER = "limit_host_memory", "limit_device_memory"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("diagnose", "rehearsing training jobs")
    group.addoption(
        "--diagnose", action="store_true", help="The files that are named are jobs to check, and are never imported."
    )
    group.addoption(
        "--diagnose-options", metavar="'OPTIONS'", default="", help="Options of `diagnose check`, for every job."
    )
    group.addoption("--diagnose-html", metavar="FILE", help="Write one report of all that was checked.")
    group.addoption("--diagnose-private", action="store_true", help="Leave source and data out of the jobs' reports.")
    group.addoption(
        "--diagnose-include-data", action="store_true", help="Put text and values of the data into those reports."
    )
    group.addoption(
        "--diagnose-memory-tolerance",
        metavar="PERCENT",
        default="10",
        help="How far `benchmark_memory` may exceed the run of --benchmark-compare. Default: 10.",
    )
    parser.addini("diagnose_jobs", "Jobs to check: on each line, paths or globs, then options.", type="linelist")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", f"{HOST_MARKER}(size): fail if the test, or a job that it checks, needs more RAM"
    )
    config.addinivalue_line("markers", f"{DEVICE_MARKER}(size): fail if a job that it checks needs more on its device")
    if config.option.diagnose or config.getini("diagnose_jobs"):
        from diagnose.plugin.jobs import Jobs

        config.pluginmanager.register(Jobs(config), "diagnose-jobs")
    elif config.option.diagnose_options:  # Without the flag, the files that are named would really train.
        raise pytest.UsageError("--diagnose-options needs --diagnose, which says that the files are jobs.")
    if config.option.diagnose_html:
        from diagnose.plugin.html import HtmlReport

        config.pluginmanager.register(HtmlReport(config), "diagnose-html")


def pytest_runtest_setup(item: pytest.Item) -> None:
    is_marked = any(marker.name in (HOST_MARKER, DEVICE_MARKER) for marker in item.iter_markers())
    if is_marked and not item.config.pluginmanager.has_plugin("diagnose-budgets"):
        from diagnose.plugin import budgets

        item.config.pluginmanager.register(budgets, "diagnose-budgets")


@pytest.fixture(scope="session")
def diagnose() -> Iterator[Diagnose]:
    """`diagnose.check(job)` rehearses a path or a live Trainer. All tests share one import of the libraries."""
    from diagnose.api import Diagnose

    with Diagnose() as shared:
        yield shared


@pytest.fixture
def benchmark_memory(request: pytest.FixtureRequest) -> Callable[..., Any]:
    """As `benchmark`, and stores the peak memory too. With --benchmark-compare, it fails if that has grown."""
    from diagnose.plugin.benchmarks import MemoryBenchmark

    return MemoryBenchmark(request)
