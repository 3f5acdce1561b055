"""Lists the runs and evaluations that trainers announce."""

from collections.abc import Iterator

from diagnose.rehearsal.events import Evaluating, Forward, Scheduled, Training
from diagnose.rehearsal.extension import Rehearsal


def start(rehearsal: Rehearsal) -> None:
    evidence, events, save = rehearsal.evidence, rehearsal.events, rehearsal.journal.save

    def training(event: Training) -> Iterator[None]:
        evidence.runs.append(event.run)
        yield
        event.run.finished = not event.failed

    def evaluating(event: Evaluating) -> None:
        evidence.runs += [event.run] * all(each is not event.run for each in evidence.runs)
        event.run.evaluations.append(event.evaluation)

    events.on(Training, training)
    events.on(Evaluating, evaluating)
    events.on(Forward, lambda _: setattr(evidence, "ran_a_model", True))
    events.on(Scheduled, lambda _: save())
