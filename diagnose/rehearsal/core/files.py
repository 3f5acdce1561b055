"""Where the files that the job names really lie: substituted, patched or written by the job itself."""

import json
import os
from typing import Any

from diagnose.rehearsal.core.shadow import Shadow
from diagnose.rehearsal.protocol import Request


class JobFiles:
    def __init__(self, shadow: Shadow, request: Request) -> None:
        self.shadow = shadow
        self.entry = request.entry
        self.texts = request.code
        self.substitutes = request.substitutes

    def located(self, name: Any) -> Any:
        """The stand-in for a name, or where the job's own copy of a folder lies."""
        if not isinstance(name, str | os.PathLike):
            return name
        return self.shadow.for_reading(self.substitutes.get(os.fspath(name), os.fspath(name)))

    def read_json(self, path: str) -> tuple[Any, str | None]:
        """Also gives the file's real path if a fix may edit it, in which case this may be a patched copy."""
        file = self.shadow.real(os.path.realpath(path))
        if file in self.texts and not self.shadow.was_written(path):
            return json.loads(self.texts[file]), file
        with open(path, "rb") as stream:
            return json.load(stream), None
