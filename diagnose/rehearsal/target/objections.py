"""Notes what the real run would raise or lack, so that the rehearsal can go on past it."""

import importlib.util
from collections.abc import Sequence

from diagnose.records.evidence import Objection, Topic
from diagnose.rehearsal.stage import Stage
from diagnose.rehearsal.stops import summary_of


def note(
    stage: Stage, topic: Topic, setting: str, error: Exception, value: str = "", choices: Sequence[str] = ()
) -> Objection:
    message = f"{type(error).__name__}: {summary_of(error)}"
    objection = Objection(topic, setting, message, stage.site(), value, list(choices))
    known = stage.evidence.objections
    if objection not in known:
        known.append(objection)
    return known[known.index(objection)]


def refuse(
    stage: Stage, topic: Topic, setting: str, error: Exception, value: str = "", choices: Sequence[str] = ()
) -> None:
    """Inside a `try` it is raised as well, since the job may have a fallback."""
    objection = note(stage, topic, setting, error, value, choices)
    if stage.activity.open_attempts:
        objection.raised = True
        raise error


def needs_package(stage: Stage, package: str, user: str) -> None:
    """The rehearsal does without the package, and the real run does not."""
    if importlib.util.find_spec(package) is None:
        note_absent(stage, package, user)


def note_absent(stage: Stage, package: str, user: str) -> None:
    if all(known.setting != package for known in stage.evidence.absent_packages):
        stage.evidence.absent_packages.append(Objection("package", package, user, stage.site()))
