"""One JSON object for each input, one a line."""

from diagnose.privacy import shareable
from diagnose.records import saved
from diagnose.records.result import Result

from .quiet import QuietReporter


class JsonReporter(QuietReporter):
    def report(self, result: Result) -> None:
        print(saved.dumps(shareable(result)), flush=True)
