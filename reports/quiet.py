"""The base of reporters that write nothing but their result."""

from collections.abc import Callable, Sequence

from diagnose.records.result import Finding, Result


class QuietReporter:
    def progress(self, message: str) -> None:
        """Programs read this output, so nothing else goes into it."""

    def preview(self, findings: Sequence[Finding]) -> None:
        """The result holds these findings too."""

    def finish(self) -> None:
        """Each result was written as it came."""

    def close(self) -> None:
        """Nothing is held open."""


class DocumentReporter(QuietReporter):
    """Writes one document for all inputs, and none for a run that was cut short, which could pass for a whole one."""

    def __init__(self, render: Callable[[Sequence[Result]], str]) -> None:
        self._render = render
        self._results: list[Result] = []

    def report(self, result: Result) -> None:
        self._results.append(result)

    def finish(self) -> None:
        print(self._render(self._results), flush=True)
