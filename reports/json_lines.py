"""One JSON object for each input, one a line."""

import json
from dataclasses import asdict

from diagnose.result import SCHEMA, Result

from .quiet import QuietReporter


class JsonReporter(QuietReporter):
    def report(self, result: Result) -> None:
        print(json.dumps({"schema": SCHEMA, **asdict(result)}, allow_nan=False), flush=True)
