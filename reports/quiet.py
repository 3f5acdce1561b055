"""The base of reporters that write nothing but their result."""

from collections.abc import Sequence

from diagnose.result import Finding


class QuietReporter:
    def progress(self, message: str) -> None:
        """Programs read this output, so nothing else goes into it."""

    def preview(self, findings: Sequence[Finding]) -> None:
        """The result holds these findings too."""

    def close(self) -> None:
        """Nothing is held open."""
