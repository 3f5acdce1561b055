"""Saves the reply as the job goes, so that what was seen survives a kill."""

import os
from pathlib import Path

from diagnose.records.evidence import Evidence
from diagnose.rehearsal.core.bus import Events
from diagnose.rehearsal.events import JobEnds
from diagnose.rehearsal.protocol import Reply, encode
from diagnose.system.whole_files import written_aside

REPLY_FILE = "reply.json"


class Journal:
    def __init__(self, evidence: Evidence, events: Events, folder: Path) -> None:
        self.reply = Reply(evidence)
        self.folder = folder
        self._events = events
        self._pid = os.getpid()

    @property
    def is_here(self) -> bool:
        """False in a process that the job forked."""
        return os.getpid() == self._pid

    def save(self) -> None:
        if self.is_here:
            with written_aside(self.folder / REPLY_FILE) as partial:
                partial.write_bytes(encode(self.reply))

    def finish(self) -> None:
        self.save()
        self._events.announce(JobEnds())
        self.reply.evidence.finished = self.reply.evidence.stop is None
        self.save()
