"""A recorder that lists the hooks that were set, and hides the target that the job's first argument names."""

from dataclasses import asdict

from diagnose.rehearsal.core.hooks import Hooks, name_of
from diagnose.rehearsal.events import JobEnds
from diagnose.rehearsal.extension import Recorder


def start(rehearsal):
    seen, finds = [], Hooks.finds

    def unless_hidden(hooks, holder, name):
        seen[:] = [hooks]
        return [name_of(holder, name)] != rehearsal.request.arguments[:1] and finds(hooks, holder, name)

    def list_hooks(_):
        rehearsal.evidence.measurements["hooks"] = list(map(asdict, seen[0].set.values()))

    Hooks.finds = unless_hidden
    rehearsal.events.on(JobEnds, list_hooks)


RECORDER = Recorder(start, ("training", "device", "host", "outline"))
