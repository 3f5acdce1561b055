"""One rehearsal, from inside its own process: guard first, then stand-ins and observers, then the job."""

import faulthandler
import importlib
import os
import signal
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import NoReturn

from diagnose.records.evidence import Evidence, Stop
from diagnose.rehearsal import guard, script, stops
from diagnose.rehearsal.guard.shadow import Shadow
from diagnose.rehearsal.protocol import REVIVE, Fidelity, Reply, Request, encode
from diagnose.rehearsal.sampled.meter import Meter
from diagnose.rehearsal.stage import Stage

REPLY_FILE = "reply.json"
OUTPUT_FILE = "output.log"
FAULT_FILE = "fault.log"
SHADOW_FOLDER = "fs"

# Each module has an `install(stage)`, run when its library is imported. Order matters: later wraps earlier.
_ADAPTERS = (
    ("os", "sampled.meter"),
    ("os", "sampled.files"),
    ("os", "standins.data_files"),
    ("os", "standins.hub_answers"),
    ("os", "programs"),
    ("torch", "observers.steps"),
    ("torch", "standins.devices"),
    ("torch", "target.compiling"),
    ("torch", "target.scaling"),
    ("torch", "standins.loaders"),
    ("torch", "standins.shuffling"),
    ("torch", "standins.bitsandbytes"),
    ("torch", "tracing.sections"),
    ("torch", "tracing.loops"),
    ("torch", "tracing.moves"),
    ("torch", "tracing.kernels"),
    ("torch", "tracing.autocast"),
    ("torch", "tracing.settings"),
    ("torch", "tracing.batches"),
    ("torch", "sampled.tensors"),
    ("torch", "sampled.loaders"),
    ("torch", "sampled.loops"),
    ("transformers", "standins.models"),
    ("transformers", "target.attention"),
    ("transformers", "target.quantization"),
    ("transformers", "standins.pretrained"),
    ("transformers", "observers.generation"),
    ("transformers", "standins.arguments"),
    ("transformers", "standins.trainers"),
    ("transformers", "standins.live"),
    ("transformers", "observers.trainer"),
    ("transformers", "tracing.loading"),
    ("transformers", "tracing.generation"),
    ("transformers", "tracing.trainer"),
    ("transformers", "sampled.trainer"),
    ("transformers.trainer", "standins.accumulation"),
    ("transformers", "sampled.removed_classes"),
    ("accelerate", "tracing.ranks"),
    ("transformers", "outlining.hooks"),
    ("transformers", "graphcore.packages"),
    ("peft", "standins.adapters"),
    ("datasets", "standins.sampling"),
    ("datasets", "standins.loading"),
    ("datasets", "standins.whole_reads"),
    ("datasets", "sampled.tables"),
    ("transformers", "guard.remote_code"),
    ("transformers", "recipes.kit"),
    ("os", "keras.effects"),
    ("os", "keras.fitting"),
    ("transformers", "keras.models"),
    ("datasets", "keras.feeds"),
    ("os", "sampled.attribution"),
)
_LEFT_OUT = {
    Fidelity.TRACE: ("observers.", "sampled."),
    Fidelity.OUTLINE: ("observers.", "sampled.", "tracing."),
    # The data pipeline must run as it is written.
    Fidelity.SAMPLED: (
        *("observers.", "tracing."),
        *("standins.data_files", "standins.loaders", "standins.sampling", "standins.whole_reads"),
    ),
}
_WITHOUT_TORCH = ("keras.", "guard.", "standins.pretrained")  # Among the adapters of transformers.
_LATE_ADAPTERS = (("evaluate", "standins.metrics"),)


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


def _rehearse(request: Request, folder: Path, guard_line: int) -> None:
    def adapt(module: str) -> None:
        importlib.import_module(f"{__package__}.{module}").install(stage)

    stage = Stage(request, Shadow(folder / SHADOW_FOLDER, scratch=folder.parent), folder / REPLY_FILE)
    has_torch = not request.is_for_keras and _imports("torch")
    adapters = [
        (library, module)
        for library, module in _ADAPTERS
        if has_torch or library in ("os", "datasets") or module.startswith(_WITHOUT_TORCH)
        if _is_wanted(request, module) and _imports(library)
    ]
    if stage.samples:
        stage.shared(Meter)
    try:
        with stage.patches.for_guard():
            guard.install(stage, folder, guard_line)
        for library, module in adapters:
            with stage.patches.for_guard(module.startswith("guard.")), stage.patches.adapting(library):
                adapt(module)
    except OSError as error:
        stage.evidence.stop = Stop("refused", f"nothing was run, since the guard could not be set up: {error}")
        stage.save()
        return
    if has_torch and request.threads:
        sys.modules["torch"].set_num_threads(request.threads)
    for library, module in _LATE_ADAPTERS:
        stage.patches.when_imported(library, lambda _, module=module: adapt(module))  # type: ignore[misc]
    stage.patches.rebind()

    def report_position(_: int, frame: FrameType | None) -> None:
        if os.getpid() == stage.pid:
            stage.evidence.stop = Stop("signal", "the job was terminated", stack=stage.stack(frame))
            stage.save()
        os._exit(0)

    signal.signal(signal.SIGTERM, report_position)
    stage.save()
    for callback in stage.before_job:
        callback()
    try:
        script.execute(stage)
    except BaseException as error:
        stage.evidence.stop = stops.describe(stage, error)
    if os.getpid() == stage.pid:  # Not a process that the job forked.
        stage.finish()


def _is_wanted(request: Request, module: str) -> bool:
    if module.startswith(_LEFT_OUT.get(request.fidelity, ("tracing.", "sampled."))):
        return False
    if module.startswith("keras."):
        return request.is_for_keras
    conditions = {
        "standins.live": REVIVE in request.code[request.entry],
        "tracing.ranks": request.target is not None and request.target.count is not None,
        "guard.remote_code": request.refuses_remote_code,
        "recipes.kit": request.is_recipe and _imports("datasets"),
        "outlining.hooks": request.fidelity is Fidelity.OUTLINE,
        "graphcore.packages": request.target is not None and request.target.kind == "ipu",
    }
    return conditions.get(module, True)


def import_libraries() -> None:
    """Those that the adapters need. It does not depend on the request, so it can be done ahead."""
    if _imports("torch"):
        for library in dict.fromkeys(library for library, _ in _ADAPTERS):
            _imports(library)


def _imports(library: str) -> bool:
    try:
        importlib.import_module(library)
    except Exception:
        return False
    return True
