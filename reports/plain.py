"""The terminal's report as a string."""

import io
from collections.abc import Callable, Sequence

from rich.console import Console

from diagnose.privacy import shareable
from diagnose.records.result import Result

from .terminal import TerminalReporter


def _captured(show: Callable[[TerminalReporter], None]) -> str:
    stream = io.StringIO()
    console = Console(file=stream, highlight=False, force_terminal=False, force_jupyter=False, color_system=None)
    show(TerminalReporter(console, errors=console))
    return stream.getvalue().rstrip()


def render(results: Sequence[Result]) -> str:
    def show(reporter: TerminalReporter) -> None:
        for result in results:
            reporter.report(shareable(result))

    return _captured(show)


def render_findings(result: Result, probe: str) -> str:
    return _captured(lambda reporter: reporter.report_probe(shareable(result), probe))
