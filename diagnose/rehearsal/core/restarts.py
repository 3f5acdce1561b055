"""Runs a job, and runs it again once a recorder has interrupted it, as a scheduler restarts a job that it preempted."""

import os
import sys
from contextlib import suppress

from diagnose.rehearsal.core.bus import Events
from diagnose.rehearsal.core.code import JobCode
from diagnose.rehearsal.core.script import Script
from diagnose.rehearsal.events import Restarting


class Interrupted(BaseException):
    """Not an Exception, so that it passes the event bus and the job's own handlers."""


def execute_twice(script: Script, code: JobCode, events: Events) -> None:
    folder, imported = os.getcwd(), set(sys.modules)
    with suppress(Interrupted):
        script.execute()
    os.chdir(folder)
    for name in sys.modules.keys() - imported:
        # A job blocks an import by putting None there.
        if code.user_file(getattr(sys.modules[name], "__dict__", {}).get("__file__") or ""):
            del sys.modules[name]
    events.announce(Restarting())
    with suppress(Interrupted):
        script.execute()
