"""Only the patch on standard output, so that it can be piped. The rest goes to standard error."""

import sys

from rich.console import Console

from diagnose.records.result import Result

from .terminal import TerminalReporter


class DiffReporter(TerminalReporter):
    def __init__(self) -> None:
        super().__init__(Console(stderr=True, highlight=False))

    def report(self, result: Result) -> None:
        super().report(result)
        sys.stdout.buffer.write(result.diff.encode())
        sys.stdout.flush()
