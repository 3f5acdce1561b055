"""Finds the run that a training step belongs to."""

from diagnose.records.evidence import Evidence
from diagnose.rehearsal.core import Events
from diagnose.rehearsal.events import Training


class CurrentRun:
    def __init__(self, evidence: Evidence, events: Events) -> None:
        self._evidence, self._events = evidence, events
        self._of_trainers: set[int] = set()
        events.on(Training, lambda training: self._of_trainers.add(id(training.run)))

    def place(self) -> int | None:
        """In `Evidence.runs`. The job's own loop has one from its first backward pass on."""
        training = self._events.current(Training)
        for place, run in enumerate(self._evidence.runs):
            if run is training.run if training else run.trains and id(run) not in self._of_trainers:
                return place
        return None
