"""Checks a Trainer that is in memory, by rehearsing a script that builds a copy of it."""

import linecache
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from diagnose.engine.session import Plan, Session
from diagnose.jobs.job import Job
from diagnose.jobs.source import Source
from diagnose.records.errors import UsageError
from diagnose.records.result import Result
from diagnose.system.scratch import Scratch

_ALREADY_DONE = {
    "setup": "the Trainer is already built",
    "host_memory": "the data is already loaded. Check the script to predict its RAM",
}


def is_trainer(job: object) -> bool:
    module = sys.modules.get("transformers.trainer")
    return module is not None and isinstance(job, module.Trainer)


def _sources(files: set[str]) -> Iterator[tuple[str, Source]]:
    """Some rules read the user's functions. Those of a notebook are only in `linecache`."""
    for number, file in enumerate(sorted(files)):
        with suppress(UsageError):
            source = Source(Path(file).resolve(), "".join(linecache.getlines(file)).encode())
            if source.tree.body:
                yield f"live_{number}", source


def as_live(job: Job, trainer: object, files: set[str]) -> Job:
    """The job of the script that copies this Trainer, with its name and the user's own files."""
    return replace(job, name=f"live {type(trainer).__name__}", modules=dict(_sources(files)))


def check_trainer(session: Session, plan: Plan, trainer: object, arguments: Sequence[str]) -> Result:
    from diagnose.inputs import live_trainer  # It imports torch, which whoever has a Trainer has done.

    if plan.choices.static or arguments:
        raise UsageError("A live Trainer has no source and no command line, so leave out static and arguments.")
    with Scratch() as folder:
        # Without a GPU, half precision can only be asked for together with `use_cpu`.
        names_a_device = (plan.choices.device or plan.settings.device) is not None
        script, files = live_trainer.write(trainer, folder, leaves_cpu=names_a_device)
        job, options = plan.prepare(str(script), ())
        selection = replace(options.selection, ignore=[*options.selection.ignore, *_ALREADY_DONE])
        result = session.check_job(plan, as_live(job, trainer, files), replace(options, selection=selection))
    for probe in result.probes:
        if probe.status == "skipped" and probe.name in _ALREADY_DONE:
            probe.reason = _ALREADY_DONE[probe.name]
    for finding in result.findings:
        if finding.fix and finding.fix.status == "failed":  # Editing a file cannot change a function that was copied.
            finding.fix = None
    result.live = True
    result.rehearsal.insert(0, "on a copy of the Trainer, whose weights all count as trained")
    return result
