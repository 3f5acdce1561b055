"""One rehearsal, from inside its own process: the recorders, the guard and the adapters, and then the job."""

import faulthandler
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from importlib.metadata import entry_points
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

from diagnose.memory.host.imports import import_library
from diagnose.records.evidence import Evidence, Stop
from diagnose.rehearsal import guard
from diagnose.rehearsal.adapters import ADAPTERS
from diagnose.rehearsal.core import Events, Hooks, JobCode, JobFiles, Journal, Judge, Script, Shadow, stops
from diagnose.rehearsal.core.cards import Watch
from diagnose.rehearsal.core.journal import REPLY_FILE
from diagnose.rehearsal.core.restarts import execute_twice
from diagnose.rehearsal.events import JobStarts
from diagnose.rehearsal.extension import Adapter, Recorder, Rehearsal
from diagnose.rehearsal.modes import MODES
from diagnose.rehearsal.protocol import Reply, Request, encode
from diagnose.rehearsal.recorders import RECORDERS
from diagnose.rehearsal.standins import data_files

OUTPUT_FILE = "output.log"
FAULT_FILE = "fault.log"
SHADOW_FOLDER = "fs"


def run(request: Request, folder: Path, guard_line: int) -> NoReturn:
    try:
        _redirect_streams(folder)
        _rehearse(request, folder, guard_line)
    except BaseException:
        with suppress(Exception):
            (folder / REPLY_FILE).write_bytes(encode(Reply(Evidence(), traceback.format_exc())))
    finally:
        with suppress(Exception):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(0)  # Neither the job's exit handlers nor its threads get to run on.


def _redirect_streams(folder: Path) -> None:
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    output = os.open(folder / OUTPUT_FILE, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)
    sys.stdout = open(1, "w", buffering=1, errors="replace", closefd=False)  # noqa: SIM115
    faulthandler.enable(os.open(folder / FAULT_FILE, os.O_WRONLY | os.O_CREAT), all_threads=False)


@cache
def extensions() -> tuple[list[Adapter], list[Recorder]]:
    def registered(kind: str) -> list[Any]:
        return [entry.load() for entry in entry_points(group=f"diagnose.{kind}")]

    return [*ADAPTERS, *registered("adapters")], [*RECORDERS, *registered("recorders")]


def import_libraries(adapters: Sequence[Adapter]) -> None:
    for adapter in adapters:
        with suppress(Exception):  # If the job needs what is missing or broken, its own import says so.
            if adapter.is_imported_first:
                import_library(adapter.library)


def _assemble(request: Request, folder: Path, libraries: Sequence[str]) -> Rehearsal:
    mode, evidence = MODES[request.mode], Evidence()
    watch = Watch(request.target, request.other_cards) if request.target and request.other_cards else None
    request = replace(request, target=watch.target) if watch else request
    code = JobCode(JobFiles(Shadow(folder / SHADOW_FOLDER, scratch=folder.parent), request), libraries)
    events = Events(evidence.gaps)
    judge = Judge(request.target, evidence, code, events, judges_devices=mode.judges_target)
    journal, script = Journal(evidence, events, folder), Script(request, mode, evidence, code, events)
    if watch:
        journal.reply.likeness = watch.likeness
        watch.listen(events)
    rehearsal = Rehearsal(request, mode, evidence, events, code, judge, journal, script)
    if not (mode.imitates_target and request.target and "torch" in sys.modules):
        return rehearsal
    from diagnose.rehearsal.standins.device.rank import Rank
    from diagnose.rehearsal.standins.device.tracer import Tracer

    device = Tracer(request.target, code, judge)
    rank = Rank(device, request.launch, code, events) if request.target.count else None
    return replace(rehearsal, device=device, rank=rank)


def _rehearse(request: Request, folder: Path, guard_line: int) -> None:
    adapters, recorders = extensions()
    adapters = [each for each in adapters if each.is_wanted(request)]
    import_libraries(adapters)
    ours = [each.install.__module__ for each in adapters] + [each.start.__module__ for each in recorders]
    rehearsal = _assemble(request, folder, [*(each.library for each in adapters), *ours])
    evidence, events, code, journal = rehearsal.evidence, rehearsal.events, rehearsal.code, rehearsal.journal
    hooks = Hooks(evidence.gaps)
    for recorder in recorders:  # Before the guard, which would not let them open the kernel's counters.
        if rehearsal.mode.recorder in recorder.beside:
            with hooks.owned_by("torch"):
                recorder.start(rehearsal)
    unguarded = dict(os.environ)
    try:
        with hooks.owned_by(guard.NAME, is_guard=True):
            guard.install(hooks, request, evidence, code, folder, guard_line)
    except OSError as error:
        evidence.stop = Stop("refused", f"nothing was run, since the guard could not be set up: {error}")
        journal.save()
        return
    # What the guard has set stays. Without Hydra's variable, its exit would hide the job's exception.
    variables = {**request.environment, "HYDRA_FULL_ERROR": "1"}
    os.environ.update({name: value for name, value in variables.items() if os.getenv(name) == unguarded.get(name)})
    data_files.install(rehearsal.mode, request.sampling, evidence, code, events)
    for adapter in adapters:
        with hooks.owned_by(adapter.library):
            hooks.when_imported(adapter.library, partial(_install, adapter, hooks, rehearsal))
    hooks.rebind()

    def report_position(_: int, frame: FrameType | None) -> None:
        if journal.is_here:
            evidence.stop = Stop("signal", "the job was terminated", stack=code.stack(frame))
            journal.save()
        os._exit(0)

    signal.signal(signal.SIGTERM, report_position)
    journal.save()
    events.announce(JobStarts())
    try:
        if rehearsal.mode.restarts:
            execute_twice(rehearsal.script, code, events)
        else:
            rehearsal.script.execute()
    except BaseException as error:
        evidence.stop = stops.describe(code, evidence, error)
    if journal.is_here:
        journal.finish()


def _install(adapter: Adapter, hooks: Hooks, rehearsal: Rehearsal, module: Any) -> None:
    if (file := getattr(module, "__file__", None)) is None or not rehearsal.code.is_beside_job(file):
        adapter.install(hooks, rehearsal)
